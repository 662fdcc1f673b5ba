package lab

import (
	"fmt"
	"os"
	"path/filepath"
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
