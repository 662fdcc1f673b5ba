package transcript

import "bytes"

// cursor walks one line of JSON in a single pass and copies nothing. Nearly all
// of a transcript is text that is of no interest, which it crosses at the speed
// of bytes.IndexByte; general parsers look at each byte. It checks structure
// only, and gives strings with their escapes unresolved.
type cursor struct {
	rest  []byte
	depth int
	bad   bool
}

// maxDepth is far beyond the nesting of any real tool input.
const maxDepth = 512

func (c *cursor) fail() { c.bad, c.rest = true, nil }

// peek returns the next byte that is no space, or 0 at the end.
func (c *cursor) peek() byte {
	for len(c.rest) > 0 {
		if b := c.rest[0]; b > ' ' || b != ' ' && b != '\t' && b != '\r' {
			return b
		}
		c.rest = c.rest[1:]
	}
	return 0
}

func (c *cursor) take(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.rest = c.rest[1:]
	return true
}

// text reads a string. Any other value is skipped and gives nil.
func (c *cursor) text() []byte {
	if !c.take('"') {
		c.skip()
		return nil
	}
	s := c.rest
	for end := 0; ; end++ {
		n := bytes.IndexByte(s[end:], '"')
		if n < 0 {
			c.fail()
			return nil
		}
		end += n
		escapes := 0
		for escapes < end && s[end-escapes-1] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			c.rest = s[end+1:]
			return s[:end]
		}
	}
}

// name reads a string that names something. One too long for that gives nil.
func (c *cursor) name() []byte {
	if s := c.text(); len(s) <= maxName {
		return s
	}
	return nil
}

const maxName = 256

// raw skips a value and returns it as written.
func (c *cursor) raw() []byte {
	c.peek()
	start := c.rest
	c.skip()
	return start[:len(start)-len(c.rest)]
}

func (c *cursor) flag() bool { return string(c.raw()) == "true" }

// count reads the whole part of a number. Any other value gives 0.
func (c *cursor) count() int {
	n := 0
	for _, b := range c.raw() {
		if b < '0' || b > '9' {
			break
		}
		n = min(n*10+int(b-'0'), 1<<40)
	}
	return n
}

// fields calls read for each member of an object; read must consume the value.
// Any other value is skipped.
func (c *cursor) fields(read func(key []byte)) {
	if !c.take('{') {
		c.skip()
		return
	}
	for more := c.enter('}'); more; more = c.next('}') {
		if c.peek() != '"' {
			c.fail()
			return
		}
		key := c.text()
		if !c.take(':') {
			c.fail()
			return
		}
		read(key)
	}
}

// items is fields for an array.
func (c *cursor) items(read func()) {
	if !c.take('[') {
		c.skip()
		return
	}
	for more := c.enter(']'); more; more = c.next(']') {
		read()
	}
}

func (c *cursor) enter(closer byte) bool {
	if c.take(closer) {
		return false
	}
	if c.depth++; c.depth > maxDepth {
		c.fail()
	}
	return !c.bad
}

func (c *cursor) next(closer byte) bool {
	if c.take(',') {
		return true
	}
	if !c.take(closer) {
		c.fail()
	}
	c.depth--
	return false
}

func (c *cursor) skip() {
	switch c.peek() {
	case '"':
		c.text()
	case '{':
		c.fields(func([]byte) { c.skip() })
	case '[':
		c.items(c.skip)
	default:
		c.scalar()
	}
}

func (c *cursor) scalar() {
	for _, word := range [...]string{"null", "false", "true"} {
		if len(c.rest) >= len(word) && string(c.rest[:len(word)]) == word {
			c.rest = c.rest[len(word):]
			return
		}
	}
	n := 0
	for n < len(c.rest) && inNumber(c.rest[n]) {
		n++
	}
	if n == 0 {
		c.fail()
	}
	c.rest = c.rest[n:]
}

func inNumber(b byte) bool {
	return '0' <= b && b <= '9' || b == '-' || b == '.' || b == '+' || b == 'e' || b == 'E'
}
