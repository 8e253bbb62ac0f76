package http1

// LooseName stands for all the field names that some server takes for one. CGI and its heirs, such as WSGI,
// Rack and PHP, put "_" for "-" (RFC 3875 §4.1.18), and some for other punctuation too. So only
// letters and digits count. It has just those, in lower case. The empty one stands for no name.
type LooseName string

// spelling is how many characters of a [LooseName] have come, or misspelt.
type spelling int8

const misspelt spelling = -1

// Names reports whether text is such a name, up to its end or its first colon.
func (n LooseName) Names(text string) bool {
	var s spelling
	for i := 0; i < len(text) && text[i] != ':' && s != misspelt; i++ {
		s = n.next(s, text[i])
	}
	return n.isWhole(s)
}

func (n LooseName) next(s spelling, c byte) spelling {
	if lower := c | 0x20; lower-'a' <= 'z'-'a' {
		c = lower
	} else if !isDigit(c) {
		return s
	}
	if s == misspelt || int(s) == len(n) || n[s] != c {
		return misspelt
	}
	return s + 1
}

func (n LooseName) isWhole(s spelling) bool { return n != "" && int(s) == len(n) }

// LooseNames is two names that stand for one field.
type LooseNames [2]LooseName

// spellings has one for each of a [LooseNames].
type spellings [len(LooseNames{})]spelling

// Name reports whether text is either, as [LooseName.Names] does.
func (all *LooseNames) Name(text string) bool { return all[0].Names(text) || all[1].Names(text) }

// next and hasWhole take a nil receiver for no names.
func (all *LooseNames) next(s spellings, c byte) spellings {
	if all == nil {
		return s
	}
	return spellings{all[0].next(s[0], c), all[1].next(s[1], c)}
}

func (all *LooseNames) hasWhole(s spellings) bool {
	return all != nil && (all[0].isWhole(s[0]) || all[1].isWhole(s[1]))
}
