package explain

import (
	"cmp"
	"io"
	"os"
	"strings"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"golang.org/x/term"
)

// widest keeps lines readable on a wide terminal, and is the width for a pipe.
const widest = 120

// Printer writes laid-out lines, in colour only where that is wanted.
type Printer struct {
	Width    int
	Terminal bool
	// Err is the first error in writing.
	Err error

	out    *colorprofile.Writer
	status bool
}

// NewPrinter returns a printer to file.
func NewPrinter(file *os.File) *Printer {
	p := &Printer{Width: widest, out: colorprofile.NewWriter(file, os.Environ())}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil {
		p.Width, p.Terminal = min(cmp.Or(width, 80), widest), os.Getenv("TERM") != "dumb"
	}
	return p
}

// Print writes lines.
func (p *Printer) Print(lines []string) { p.write(strings.Join(lines, "\n") + "\n") }

// Status shows a line on a terminal until the next one replaces it.
func (p *Printer) Status(line string) {
	if p.Terminal {
		p.write(ansi.Truncate(line, p.Width-1, "…"))
		p.status = true
	}
}

func (p *Printer) write(s string) {
	if p.status {
		_, _ = io.WriteString(p.out.Forward, "\r"+ansi.EraseLineRight)
		p.status = false
	}
	_, err := p.out.WriteString(s)
	p.Err = cmp.Or(p.Err, err)
}
