// Package history counts the failures in Claude Code's past transcripts, and
// tests the usual explanations against all of them.
package history

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// maxLine holds a line with the largest image that the API takes, which the client writes twice.
	maxLine = 16 << 20
	// maxReaders bounds the memory that such lines take.
	maxReaders = 2
)

// Scan is a set of transcripts to read.
type Scan struct {
	paths []string
	seen  map[[2]uint64]bool
	total int64
	done  atomic.Int64
	// unreadable says why files or directories were left out.
	unreadable []string
}

// Find lists the transcripts in and below the paths, each once.
func Find(paths []string) (*Scan, error) {
	s := &Scan{seen: map[[2]uint64]bool{}}
	for _, path := range paths {
		info, err := os.Stat(path)
		switch {
		case err != nil:
			return nil, err
		case info.IsDir():
			err = s.addDir(path, info)
		case info.Mode().IsRegular():
			err = unix.Access(path, unix.R_OK)
			s.addFile(path, info)
		default:
			err = errors.New("not a regular file or a directory")
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, cause(err))
		}
	}
	s.seen = nil
	return s, nil
}

func cause(err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		return path.Err
	}
	return err
}

func (s *Scan) first(info fs.FileInfo) bool {
	stat := info.Sys().(*syscall.Stat_t)
	id := [2]uint64{stat.Dev, stat.Ino}
	seen := s.seen[id]
	s.seen[id] = true
	return !seen
}

func (s *Scan) addFile(path string, info fs.FileInfo) {
	if s.first(info) {
		s.paths = append(s.paths, path)
		s.total += info.Size()
	}
}

func (s *Scan) addDir(dir string, info fs.FileInfo) error {
	if !s.first(info) {
		return nil
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		// The client's history.jsonl is a list of prompts.
		wanted := strings.EqualFold(filepath.Ext(entry.Name()), ".jsonl") && (entry.Name() != "history.jsonl" || !isDir(dir, "projects"))
		if !wanted && entry.Type().IsRegular() {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		info, err := os.Stat(path)
		switch {
		case err == nil && info.IsDir():
			err = s.addDir(path, info)
		case !wanted:
			continue
		case err == nil && info.Mode().IsRegular():
			s.addFile(path, info)
		case err == nil:
			err = errors.New("not a regular file")
		}
		if err != nil {
			s.unreadable = append(s.unreadable, path+": "+cause(err).Error())
		}
	}
	return err
}

func isDir(dir, name string) bool {
	info, err := os.Stat(filepath.Join(dir, name))
	return err == nil && info.IsDir()
}

// Progress returns the bytes read so far and in all. It may be called while Read runs.
func (s *Scan) Progress() (done, total int64) { return s.done.Load(), s.total }

// read returns a conversation for each file, in their order.
func (s *Scan) read() ([]conversation, Skipped) {
	conversations := make([]conversation, len(s.paths))
	var next atomic.Int64
	var readers sync.WaitGroup
	var mu sync.Mutex
	skipped := Skipped{Unreadable: s.unreadable}
	for range min(runtime.GOMAXPROCS(0), maxReaders) {
		readers.Go(func() {
			r := newReader(&s.done)
			for i := next.Add(1) - 1; int(i) < len(s.paths); i = next.Add(1) - 1 {
				if err := r.read(s.paths[i], &conversations[i]); err != nil {
					r.skipped.Unreadable = append(r.skipped.Unreadable, s.paths[i]+": "+cause(err).Error())
				}
			}
			mu.Lock()
			defer mu.Unlock()
			skipped.add(r.skipped)
		})
	}
	readers.Wait()
	return conversations, skipped
}
