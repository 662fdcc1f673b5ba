package history

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"streamwatch/internal/view/text"
)

// ShowProgress draws a bar on a terminal until stop is called, which erases it.
func (s *Scan) ShowProgress(terminal io.Writer) (stop func()) {
	const cells, every = 30, 100 * time.Millisecond
	stopped := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for tick := time.Tick(every); ; {
			done, total := s.Progress()
			done = min(done, total)
			full := int(cells * done / max(total, 1))
			fmt.Fprintf(terminal, "\r%s%s %3d%%  %s of %s\x1b[K", strings.Repeat("█", full), strings.Repeat("░", cells-full),
				100*done/max(total, 1), text.Bytes(done), text.Bytes(total))
			select {
			case <-tick:
			case <-stopped:
				fmt.Fprint(terminal, "\r\x1b[K")
				return
			}
		}
	})
	return func() {
		close(stopped)
		drawing.Wait()
	}
}
