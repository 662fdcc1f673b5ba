// Package text words sizes, durations and counts, and makes foreign text safe
// to print.
package text

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Clean makes s inert in a terminal. Line breaks and tabs become spaces. Other
// controls, invisible formatting such as bidi overrides, and invalid UTF-8
// become U+FFFD, so that a reader can tell that something was there.
func Clean(s string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r >= ' ' && r <= '~':
			return r
		case r == '\u200c' || r == '\u200d': // Joiners are spelling in Persian and Indic scripts.
			return r
		case r == '\t' || r == '\n' || r == '\r' || unicode.In(r, unicode.Zl, unicode.Zp):
			return ' '
		case unicode.In(r, unicode.Cc, unicode.Cf):
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

// Bytes words a size in decimal units: "512 B", "1.5 kB", "18 kB".
func Bytes(n int64) string {
	v, unit := float64(n), "B"
	for _, next := range [...]string{"kB", "MB", "GB", "TB"} {
		if math.Abs(v) < 999.5 {
			break
		}
		v, unit = v/1000, next
	}
	return round(v) + " " + unit
}

// Duration words a time span: "31 ms", "6.1 s", "300 s", "25 min". It keeps to
// seconds up to a quarter of an hour, because timers are set in seconds.
func Duration(d time.Duration) string {
	switch size := d.Abs(); {
	case size == 0:
		return "0 s"
	case size < 50*time.Microsecond:
		return "<0.1 ms"
	case size < 999500*time.Microsecond:
		return round(d.Seconds()*1000) + " ms"
	case size <= 15*time.Minute:
		return round(d.Seconds()) + " s"
	case size < 2*time.Hour:
		return round(d.Minutes()) + " min"
	case size < 72*time.Hour:
		return round(d.Hours()) + " h"
	}
	return round(d.Hours()/24) + " days"
}

// round keeps one decimal below 10 and none above.
func round(v float64) string {
	if math.Abs(v) < 10 {
		return strconv.FormatFloat(math.Round(v*10)/10, 'f', -1, 64)
	}
	return strconv.FormatFloat(math.Round(v), 'f', 0, 64)
}

// Count words a number of things: "1 probe", "3 probes", "2 retries". The
// noun's plural must be regular.
func Count(n int, noun string) string {
	stem, y := strings.CutSuffix(noun, "y")
	switch {
	case n == 1:
	case y && strings.TrimRight(stem, "aeiou") == stem:
		noun = stem + "ies"
	case strings.HasSuffix(noun, "s"), strings.HasSuffix(noun, "x"), strings.HasSuffix(noun, "ch"), strings.HasSuffix(noun, "sh"):
		noun += "es"
	default:
		noun += "s"
	}
	return strconv.Itoa(n) + " " + noun
}
