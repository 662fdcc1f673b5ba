package scenario

import "strings"

// together is a command that runs others side by side, and fails if one of them does.
func together(commands ...[]string) []string {
	var script strings.Builder
	for _, argv := range commands {
		script.WriteString(shellWords(argv) + ` & jobs="$jobs $!"; `)
	}
	return []string{"sh", "-c", script.String() + `for job in $jobs; do wait $job || status=1; done; exit $status`}
}

func shellWords(argv []string) string {
	var words []string
	for _, word := range argv {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(words, " ")
}
