package otlp

import "google.golang.org/protobuf/encoding/protowire"

// This file reads single fields of a collector's replies by their numbers, with no generated code.

func bytesField(message []byte, number protowire.Number) []byte {
	value, _ := protowire.ConsumeBytes(seek(message, number, protowire.BytesType))
	return value
}

// numberField takes a negative number for zero.
func numberField(message []byte, number protowire.Number) uint64 {
	value, _ := protowire.ConsumeVarint(seek(message, number, protowire.VarintType))
	return uint64(max(int64(value), 0))
}

// seek returns a message from the value of a field on, or nil.
func seek(message []byte, number protowire.Number, kind protowire.Type) []byte {
	for {
		haveNumber, haveKind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if haveNumber == number && haveKind == kind {
			_, _, tag := protowire.ConsumeTag(message)
			return message[tag:]
		}
		message = message[length:]
	}
}
