package main

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"time"
)

var marked = regexp.MustCompile(`(\d[\d,.]*(?: (?:(bytes|KiB|MiB)|ms|s|minutes?|hours?))?)?(<!--([\w/-]+):(\S+?)-->)`)

// fill rewrites each marked number of a page.
func fill(page string, code *source) (string, error) {
	var errs []error
	page = marked.ReplaceAllStringFunc(page, func(old string) string {
		m := marked.FindStringSubmatch(old)
		number, sizeUnit, marker, folder, expression := m[1], m[2], m[3], m[4], m[5]
		value, isDuration, err := code.evaluate(folder, expression)
		switch {
		case err != nil:
			errs = append(errs, fmt.Errorf("%s: %w", marker, err))
		case number == "":
			errs = append(errs, fmt.Errorf("%s must come right after a number, such as 16, 64 KiB or 5 s", marker))
		case isDuration && time.Duration(value)%time.Millisecond != 0:
			errs = append(errs, fmt.Errorf("%s is no whole number of milliseconds", marker))
		case isDuration:
			return duration(time.Duration(value)) + marker
		case sizeUnit != "":
			return size(value) + marker
		}
		return count(value) + marker
	})
	return page, errors.Join(errs...)
}

// duration, like size, takes the largest unit that needs no rounding.
func duration(d time.Duration) string {
	switch {
	case d == time.Hour:
		return "1 hour"
	case d == time.Minute:
		return "1 minute"
	case d%time.Hour == 0:
		return count(int64(d/time.Hour)) + " hours"
	case d%time.Minute == 0:
		return count(int64(d/time.Minute)) + " minutes"
	case d%time.Second == 0:
		return count(int64(d/time.Second)) + " s"
	}
	return count(d.Milliseconds()) + " ms"
}

func size(bytes int64) string {
	switch {
	case bytes%(1<<20) == 0:
		return count(bytes>>20) + " MiB"
	case bytes%(1<<10) == 0:
		return count(bytes>>10) + " KiB"
	}
	return count(bytes) + " bytes"
}

func count(n int64) string {
	if n < 1000 {
		return strconv.FormatInt(n, 10)
	}
	return fmt.Sprintf("%s,%03d", count(n/1000), n%1000)
}
