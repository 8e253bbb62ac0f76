package access

import "unicode/utf8"

// maxDecodings is how often a path may have been percent-encoded. Each program that it
// passes through in the pod may decode it once more.
const maxDecodings = 3

// decodeRune returns the first character of a text once no escape is left, and the bytes that it
// took. A byte that is not UTF-8 is [utf8.RuneError], since paths in other encodings are in use.
// The size is zero where decoders differ: at a malformed escape, a space that is not
// encoded, an overlong form, a character whose bytes are not encoded alike, or more than maxDecodings encodings.
func decodeRune(text string) (r rune, size int) {
	if c, size := decodeByte(text, 1); size == 1 && (c == '%' || c == ' ') {
		return 0, 0
	}
	c, size := decodeByte(text, maxDecodings)
	if c == '%' {
		if _, further := decodeByte(text, maxDecodings+1); further != size {
			return 0, 0
		}
	}
	if c < utf8.RuneSelf {
		return rune(c), size
	}
	encoded, ends := [utf8.UTFMax]byte{c}, [utf8.UTFMax]int{size}
	for i := 1; i < utf8.UTFMax; i++ {
		encoded[i], size = decodeByte(text[ends[i-1]:], maxDecodings)
		ends[i] = ends[i-1] + size
	}
	if isOverlong(c, encoded[1]) {
		return 0, 0
	}
	r, n := utf8.DecodeRune(encoded[:])
	for i := 1; i < n; i++ {
		if ends[i]-ends[i-1] != ends[0] {
			return 0, 0
		}
	}
	return r, ends[n-1]
}

// isOverlong reports whether two bytes may begin a longer form of an ASCII character, up to the
// six bytes that UTF-8 once had. Lax decoders take C0 and C1 so, whatever follows.
func isOverlong(first, second byte) bool {
	switch first {
	case 0xc0, 0xc1:
		return true
	case 0xe0, 0xf0, 0xf8, 0xfc:
		return second == 0x80
	}
	return false
}

// decodeByte returns the first byte of a text that is decoded so many times, and the bytes
// that it took. A "%" that begins no escape stays. An empty text has size zero.
func decodeByte(text string, times int) (c byte, size int) {
	if text == "" {
		return 0, 0
	}
	if times == 0 || text[0] != '%' {
		return text[0], 1
	}
	c, size = decodeByte(text, times-1)
	if c != '%' {
		return c, size
	}
	value, end := byte(0), size
	for range 2 {
		digit, n := decodeByte(text[end:], times-1)
		switch {
		case digit-'0' <= 9:
			value = value<<4 | (digit - '0')
		case (digit|0x20)-'a' <= 'f'-'a':
			value = value<<4 | ((digit | 0x20) - 'a' + 10)
		default:
			return '%', size
		}
		end += n
	}
	return value, end
}
