package admin

import (
	"bytes"
	"strconv"
	"strings"

	"github.com/weirmesh/weir/dataplane/internal/stats"
)

// This file writes Prometheus's text format, a few lines at a time. The client library
// makes objects for every series first, which take ten times the size of the text.

const expositionType = "text/plain; version=0.0.4; charset=utf-8"

type kind string

const (
	counter   kind = "counter"
	gauge     kind = "gauge"
	histogram kind = "histogram"
	summary   kind = "summary"
)

// family describes a metric. Its help has no backslash and no line end.
type family struct {
	kind kind
	name string
	// label, if there is one, tells apart the series of one subject.
	label string
	help  string
}

// metric has series for each subject of type T. Its write must give the same lines every time.
type metric[T any] struct {
	family
	write func(*lines, *T)
}

// subject is what some series are about, such as a service.
type subject[T any] struct {
	labels  string // from [labelText]
	figures *T
}

// section is a part of an exposition, in pieces that are each small.
type section interface {
	pieces() int
	writePiece(to *lines, i int)
}

// grid is a section with a piece for each metric of each subject.
type grid[T any] struct {
	metrics  []metric[T]
	subjects []subject[T]
}

// single is a section about one subject, which needs no labels.
func single[T any](metrics []metric[T], figures *T) grid[T] {
	return grid[T]{metrics, []subject[T]{{figures: figures}}}
}

func (g grid[T]) pieces() int { return len(g.metrics) * len(g.subjects) }

// writePiece goes metric by metric, since the format wants each one's lines together.
func (g grid[T]) writePiece(to *lines, i int) {
	m, s := &g.metrics[i/len(g.subjects)], g.subjects[i%len(g.subjects)]
	to.family, to.labels = &m.family, s.labels
	m.write(to, s.figures)
}

// exposition is a reader that makes its text as it is read.
type exposition struct {
	sections []section // those that are not finished
	piece    int       // the next of the first section
	lines    lines
}

func (e *exposition) Read(p []byte) (int, error) {
	for e.lines.text.Len() == 0 && len(e.sections) > 0 {
		if e.piece < e.sections[0].pieces() {
			e.sections[0].writePiece(&e.lines, e.piece)
			e.piece++
		} else {
			e.sections, e.piece = e.sections[1:], 0
		}
	}
	return e.lines.text.Read(p)
}

// size is the length of the text. It must be called before the first read.
func (e *exposition) size() (n int) {
	for _, s := range e.sections {
		for i := range s.pieces() {
			s.writePiece(&e.lines, i)
			n += e.lines.text.Len()
			e.lines.text.Reset()
		}
	}
	e.lines.introduced = nil
	return n
}

var labelEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

// escape makes any bytes a label's value. One that is not UTF-8 would fail the whole scrape.
func escape(value string) string { return labelEscaper.Replace(strings.ToValidUTF8(value, "\uFFFD")) }

// labelText pairs names with values, as they stand between a line's braces.
func labelText(names []string, values ...string) string {
	text := make([]byte, 0, 256)
	for i, name := range names {
		text = appendLabel(text, i > 0, name, escape(values[i]))
	}
	return string(text)
}

func appendLabel(text []byte, follows bool, name, escaped string) []byte {
	if follows {
		text = append(text, ',')
	}
	text = append(append(text, name...), `="`...)
	return append(append(text, escaped...), '"')
}

// lines writes the series of one metric and one subject. A metric with no series is left out.
type lines struct {
	text       bytes.Buffer
	family     *family
	labels     string
	introduced *family // the last whose help and type were written
}

func (l *lines) value(v float64) { l.line("", "", "", v) }

func (l *lines) truth(holds bool) {
	if holds {
		l.value(1)
	} else {
		l.value(0)
	}
}

// labelled writes a series that has a value for the family's own label.
func (l *lines) labelled(label string, v float64) { l.line("", l.family.label, escape(label), v) }

var bucketLabels = func() (labels [len(stats.Bounds) + 1]string) {
	for i, bound := range stats.Bounds {
		labels[i] = strconv.FormatFloat(bound.Seconds(), 'g', -1, 64)
	}
	labels[len(stats.Bounds)] = "+Inf"
	return labels
}()

func (l *lines) histogram(h *stats.Histogram) {
	var count uint64
	for i, n := range &h.Buckets {
		count += n
		l.line("_bucket", "le", bucketLabels[i], float64(count))
	}
	l.totals(h.Seconds, float64(count))
}

// totals ends a histogram or a summary.
func (l *lines) totals(sum, count float64) {
	l.line("_sum", "", "", sum)
	l.line("_count", "", "", count)
}

func (l *lines) line(suffix, label, escaped string, v float64) {
	f := l.family
	if l.introduced != f {
		l.introduced = f
		for _, s := range [...]string{"# HELP ", f.name, " ", f.help, "\n# TYPE ", f.name, " ", string(f.kind), "\n"} {
			l.text.WriteString(s)
		}
	}
	const rest = 64 // has room for the punctuation and the number
	l.text.Grow(len(f.name) + len(suffix) + len(l.labels) + len(label) + len(escaped) + rest)
	b := append(append(l.text.AvailableBuffer(), f.name...), suffix...)
	if l.labels != "" || label != "" {
		b = append(append(b, '{'), l.labels...)
		if label != "" {
			b = appendLabel(b, l.labels != "", label, escaped)
		}
		b = append(b, '}')
	}
	l.text.Write(append(strconv.AppendFloat(append(b, ' '), v, 'g', -1, 64), '\n'))
}
