version: v2
modules:
  - path: internal
lint:
  use: [STANDARD]
  # The package is weir.discovery.v1; its folder leaves out the project's name.
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [WIRE_JSON]
