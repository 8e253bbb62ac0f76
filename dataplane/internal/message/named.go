package message

// Removes reports whether edits take out, or replace, the fields of a name in lower case.
func Removes(edits []Edit, name string) bool { return removesField(edits, name) }
