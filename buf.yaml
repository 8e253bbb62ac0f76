version: v2
modules:
  - path: internal
lint:
  use: [STANDARD]
  # The package is weir.discovery.v1; its folder leaves out the project's name.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  # WIRE_JSON alone lets a method or a whole service go.
  use: [WIRE_JSON, RPC_NO_DELETE, PACKAGE_SERVICE_NO_DELETE]
