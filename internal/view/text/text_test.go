package text

import (
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func TestWording(t *testing.T) {
	for _, c := range [][2]string{
		{Bytes(0), "0 B"}, {Bytes(999), "999 B"}, {Bytes(1510), "1.5 kB"}, {Bytes(18_200), "18 kB"},
		{Bytes(999_600), "1 MB"}, {Bytes(2_500_000_000), "2.5 GB"},
		{Duration(0), "0 s"}, {Duration(20 * time.Microsecond), "<0.1 ms"}, {Duration(240 * time.Microsecond), "0.2 ms"},
		{Duration(31 * time.Millisecond), "31 ms"}, {Duration(999_700 * time.Microsecond), "1 s"},
		{Duration(6120 * time.Millisecond), "6.1 s"}, {Duration(9970 * time.Millisecond), "10 s"},
		{Duration(300 * time.Second), "300 s"}, {Duration(25 * time.Minute), "25 min"},
		{Duration(150 * time.Minute), "2.5 h"}, {Duration(96 * time.Hour), "4 days"},
		{Count(1, "probe"), "1 probe"}, {Count(0, "probe"), "0 probes"}, {Count(2, "retry"), "2 retries"},
		{Count(2, "relay"), "2 relays"}, {Count(2, "address"), "2 addresses"},
		{Clean("项目 café"), "项目 café"}, {Clean("a\x1b[2Jb"), "a\ufffd[2Jb"}, {Clean("a\r\nb"), "a  b"},
		{Clean("\u009b\u202e\x9b\x7f"), "\ufffd\ufffd\ufffd\ufffd"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func FuzzClean(f *testing.F) {
	f.Add("\x1b]0;title\a\xff\u2066")
	f.Fuzz(func(t *testing.T, s string) {
		got := Clean(s)
		if !utf8.ValidString(got) || Clean(got) != got {
			t.Fatalf("Clean(%q) = %q", s, got)
		}
		for _, r := range got {
			if unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r) {
				t.Fatalf("Clean(%q) keeps %U", s, r)
			}
		}
	})
}
