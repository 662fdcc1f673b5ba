package verdict

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
)

//go:generate go test -run TestTheManualIsTheTable -update
var update = flag.Bool("update", false, "rewrite docs/verdicts.md")

const (
	manual = "../../docs/verdicts.md"
	// The page's own text ends at this line.
	marker = "<!-- The rest is made from correlate/verdict by `make generate`. -->\n"
)

func TestTheManualIsTheTable(t *testing.T) {
	old, err := os.ReadFile(manual)
	if err != nil {
		t.Fatal(err)
	}
	intro, _, _ := strings.Cut(string(old), marker)
	var page strings.Builder
	page.WriteString(intro + marker)
	var party Party
	for _, v := range All() {
		if v.Party != party {
			party = v.Party
			fmt.Fprintf(&page, "\n## %s\n", party)
		}
		fmt.Fprintf(&page, "\n### %s / %s\n\n%s\n\n**Do:** %s\n", v.Party, v.Cause, v.Meaning, v.Advice)
	}
	if *update {
		err = os.WriteFile(manual, []byte(page.String()), 0o644)
	} else if page.String() != string(old) {
		t.Error("docs/verdicts.md is out of date; run make generate")
	}
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachVerdictIsFoundByItsNames(t *testing.T) {
	for _, v := range All() {
		if Find(v.Party, v.Cause) != v {
			t.Errorf("%s/%s is declared twice", v.Party, v.Cause)
		}
	}
}
