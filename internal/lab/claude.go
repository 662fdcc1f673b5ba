package lab

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// ClaudeVersion is the release of Claude Code that the lab runs.
const ClaudeVersion = "2.1.358"

// Claude returns the path of Claude Code. It calls other hosts too, so run it
// only through a Host.
func Claude(t T) string {
	t.Helper()
	return NPM(t, "@anthropic-ai/claude-code@"+ClaudeVersion) + "/.bin/claude"
}

// Headless is the command line of one turn of Claude Code, which may use its shell tool.
func Headless(t T, prompt string) []string {
	t.Helper()
	return []string{Claude(t), "-p", prompt, "--output-format", "stream-json", "--verbose", "--permission-mode", "default", "--allowedTools=Bash"}
}

// Onboard answers the questions that Claude Code asks at its first interactive start.
func (h *Host) Onboard() {
	h.Boot()
	for home, id := range map[string]int{h.Home: 0, h.UserHome: UserID} {
		file := filepath.Join(home, ".claude.json")
		text := fmt.Sprintf(`{"hasCompletedOnboarding":true,"customApiKeyResponses":{"approved":[%q]},"projects":{%q:{"hasTrustDialogAccepted":true}}}`,
			APIKey[len(APIKey)-20:], home+"/project")
		h.lab.Check(os.WriteFile(file, []byte(text), 0o600))
		h.lab.Check(os.Chown(file, id, id))
	}
}

// Terminal is a tmux window of 120 by 40 characters.
type Terminal struct {
	like   *Cmd
	socket string
}

// Terminal starts the command in a terminal, which stays readable after it ends.
func (c *Cmd) Terminal() *Terminal {
	dir, err := os.MkdirTemp(c.host.lab.Dir, "tmux")
	c.host.lab.Check(err)
	c.host.lab.Check(os.Chmod(dir, 0o777))
	term := &Terminal{like: c, socket: dir + "/socket"}
	config := c.host.lab.File("tmux.conf", "set -g remain-on-exit on\nset -g status off\nset -g escape-time 0\n")
	term.tmux(append([]string{"-f", config, "new-session", "-d", "-x", "120", "-y", "40", "env"}, c.Args...)...)
	return term
}

func (term *Terminal) tmux(args ...string) string {
	h := term.like.host
	cmd := h.Command(append([]string{"tmux", "-u", "-S", term.socket}, args...)...)
	cmd.Env, cmd.Dir, cmd.user = term.like.Env, term.like.Dir, term.like.user
	out, err := cmd.CombinedOutput()
	if err != nil {
		h.lab.t.Fatalf("lab: tmux %s: %v\n%s", args[0], err, out)
	}
	return string(out)
}

// Screen returns the text on the screen.
func (term *Terminal) Screen() string { return term.tmux("capture-pane", "-p", "-J") }

// Keys presses keys by their names in tmux: "Enter", "Escape", "C-c".
func (term *Terminal) Keys(keys ...string) { term.tmux(append([]string{"send-keys"}, keys...)...) }

// Type enters a line.
func (term *Terminal) Type(line string) {
	term.Keys("-l", line)
	term.Await(line)
	term.Keys("Enter")
}

// Await waits until the screen shows text.
func (term *Terminal) Await(text string) {
	Await(onScreen{term.like.host.lab.t, term}, fmt.Sprintf("%q", text), func() bool { return strings.Contains(term.Screen(), text) })
}

// Ended reports whether the command has ended.
func (term *Terminal) Ended() bool { return term.tmux("display", "-p", "#{pane_dead}") == "1\n" }

// onScreen adds the screen to a failure.
type onScreen struct {
	T
	term *Terminal
}

func (s onScreen) Fatalf(format string, args ...any) {
	s.T.Fatalf(format+"\n%s", append(args, s.term.Screen())...)
}
