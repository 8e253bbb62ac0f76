version: v2
plugins:
  - local: protoc-gen-go
    out: internal
    opt: paths=source_relative
  - local: protoc-gen-go-grpc
    out: internal
    opt: paths=source_relative
