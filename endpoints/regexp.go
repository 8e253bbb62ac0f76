package endpoints

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strings"
)

// maxRegexpSteps bounds the work that an expression takes for each byte of a request, on the event loop.
const maxRegexpSteps = 2000

// CompileRegexp makes the expression of a [MatchRegexp], which matches only a whole text.
func CompileRegexp(expression string) (*regexp.Regexp, error) {
	tree, err := syntax.Parse(expression, syntax.Perl)
	if bad, is := errors.AsType[*syntax.Error](err); is { // whose own text does not escape the expression
		return nil, fmt.Errorf("%q is not an RE2 expression: %s", expression, bad.Code)
	} else if err != nil {
		return nil, err
	}
	if steps, err := stepsOf(tree); err != nil || steps > maxRegexpSteps {
		return nil, fmt.Errorf("%q is too complex: want an expression of at most %d steps", expression, maxRegexpSteps)
	}
	return regexp.Compile(`^(?:` + tree.String() + `)$`)
}

// Steps is the size of a condition's expression once compiled, or zero if it has no valid one.
func (m TextMatch) Steps() int {
	if m.Type != MatchRegexp {
		return 0
	}
	tree, err := syntax.Parse(m.Value, syntax.Perl)
	if err != nil {
		return 0
	}
	steps, _ := stepsOf(tree)
	return steps
}

func stepsOf(tree *syntax.Regexp) (int, error) {
	program, err := syntax.Compile(tree.Simplify())
	if err != nil {
		return 0, err
	}
	return len(program.Inst), nil
}

// optional matches a repetition that may be empty. It reaches back over flags and empty quotes.
var optional = regexp.MustCompile(`^(\(\?[\w-]*\)|\\Q\\E|\+)*[*?{]`)

// literalStart returns the text that an expression begins with, even one that cannot be parsed.
func literalStart(expression string) string {
	const marks = `\.+*?()|[]{}^$`
	if hasAlternatives(expression) {
		return ""
	}
	var start []rune
	for rest := []rune(strings.TrimPrefix(expression, "^")); len(rest) > 0; rest = rest[1:] {
		switch c := rest[0]; {
		case c == '\\' && len(rest) > 1 && strings.ContainsRune(marks+"/-", rest[1]):
			rest = rest[1:]
		case strings.ContainsRune(marks, c) && optional.MatchString(string(rest)): // what came last may be absent
			return string(start[:max(len(start)-1, 0)])
		case strings.ContainsRune(marks, c):
			return string(start)
		}
		start = append(start, rest[0])
	}
	return string(start)
}

// hasAlternatives reports whether an expression has a | outside any group.
func hasAlternatives(expression string) bool {
	depth := 0
	for i := 0; i < len(expression); i++ {
		switch expression[i] {
		case '\\':
			i++
		case '[': // to the end of the class, whose first member may be a ]
			if end := strings.IndexByte(expression[min(i+2, len(expression)):], ']'); end >= 0 {
				i += end + 2
			}
		case '(':
			depth++
		case ')':
			depth--
		case '|':
			if depth <= 0 {
				return true
			}
		}
	}
	return false
}
