package main

import (
	"fmt"
	"strings"

	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/types/descriptorpb"

	discoveryv1 "github.com/weirmesh/weir/internal/discovery/v1"
)

func discoveryFacts() (f facts, _ error) {
	file := protodesc.ToFileDescriptorProto(discoveryv1.File_discovery_v1_discovery_proto)
	stream := map[bool]string{true: "stream "}
	for _, service := range file.GetService() {
		for _, m := range service.GetMethod() {
			f.promise(fmt.Sprintf("/%s.%s/%s", file.GetPackage(), service.GetName(), m.GetName()), "takes %s%s returns %s%s",
				stream[m.GetClientStreaming()], m.GetInputType(), stream[m.GetServerStreaming()], m.GetOutputType())
		}
	}
	return append(f, typeFacts("", file.GetMessageType(), file.GetEnumType())...), nil
}

func typeFacts(prefix string, messages []*descriptorpb.DescriptorProto, enums []*descriptorpb.EnumDescriptorProto) (f facts) {
	for _, enum := range enums {
		for _, v := range enum.GetValue() {
			f.promise(prefix+enum.GetName()+"."+v.GetName(), "= %d", v.GetNumber())
		}
	}
	for _, message := range messages {
		name := prefix + message.GetName() + "."
		for _, field := range message.GetField() {
			kind := field.GetTypeName()
			if kind == "" {
				kind = strings.ToLower(strings.TrimPrefix(field.GetType().String(), "TYPE_"))
			}
			if field.GetLabel() == descriptorpb.FieldDescriptorProto_LABEL_REPEATED {
				kind = "repeated " + kind
			}
			if field.OneofIndex != nil {
				kind += " in oneof " + message.GetOneofDecl()[field.GetOneofIndex()].GetName()
			}
			f.promise(name+field.GetName(), "= %d %s", field.GetNumber(), kind)
		}
		f = append(f, typeFacts(name, message.GetNestedType(), message.GetEnumType())...)
	}
	return f
}
