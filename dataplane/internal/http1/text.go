package http1

import (
	"bytes"
	"slices"
)

// tokenBytes are those of a method's name (RFC 9110 §5.6.2).
var tokenBytes = func() (is [256]bool) {
	for c := byte('!'); c <= '~'; c++ {
		is[c] = bytes.IndexByte([]byte(`"(),/:;<=>?@[\]{}`), c) < 0
	}
	return is
}()

// IsToken reports whether c may stand in a method's name.
func IsToken(c byte) bool { return tokenBytes[c] }

func isDigit(c byte) bool   { return c-'0' <= 9 }
func isSpace(c byte) bool   { return c == ' ' || c == '\t' }
func isControl(c byte) bool { return c < ' ' || c == 0x7f }
func isVisible(c byte) bool { return c-'!' <= '~'-'!' }

// isText reports that there is no control byte but HTAB.
func isText(text []byte) bool {
	return !slices.ContainsFunc(text, func(c byte) bool { return isControl(c) && c != '\t' })
}

// trim removes only SP and HTAB. Any other byte is part of the value, so that
// "\vchunked" is not taken for "chunked".
func trim(text []byte) []byte {
	for len(text) > 0 && isSpace(text[0]) {
		text = text[1:]
	}
	for len(text) > 0 && isSpace(text[len(text)-1]) {
		text = text[:len(text)-1]
	}
	return text
}

// is compares text with a lower-case word. Unlike [bytes.EqualFold] it folds
// ASCII only: the Kelvin sign is no "k" here.
func is(text []byte, word string) bool {
	if len(text) != len(word) {
		return false
	}
	for i, c := range text {
		if c-'A' <= 'Z'-'A' {
			c += 'a' - 'A'
		}
		if c != word[i] {
			return false
		}
	}
	return true
}

func startsWith(text []byte, word string) bool {
	return len(text) >= len(word) && is(text[:len(word)], word)
}

// nextItem splits the first item off a comma-separated list.
func nextItem(list []byte) (item, rest []byte) {
	if comma := bytes.IndexByte(list, ','); comma >= 0 {
		return trim(list[:comma]), list[comma+1:]
	}
	return trim(list), nil
}

// number reads decimal digits and nothing else: no sign, no list, no overflow.
func number(text []byte) (n int64, ok bool) {
	for _, c := range text {
		if !isDigit(c) || n > (1<<63-10)/10 {
			return 0, false
		}
		n = n*10 + int64(c-'0')
	}
	return n, len(text) > 0
}

// HasName reports whether a line of a head is a field of a name, which is in lower case.
func HasName(line []byte, name string) bool {
	return len(line) > len(name) && line[len(name)] == ':' && startsWith(line, name)
}
