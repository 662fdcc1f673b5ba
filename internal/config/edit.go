package config

import (
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// The functions here change one member of a valid JSON object and leave every
// other byte as it is, so that the user's order and layout survive.

// member is where one member of an object lies in its text.
type member struct{ start, value, end int }

// members returns all members of an object, and the index of the one named
// name or -1. Of two with one name the last counts, as it does for the client.
func members(object, name string) (all []member, found int) {
	found = -1
	gjson.Parse(object).ForEach(func(key, value gjson.Result) bool {
		if key.String() == name {
			found = len(all)
		}
		all = append(all, member{key.Index, value.Index, value.Index + len(value.Raw)})
		return true
	})
	return all, found
}

const space = " \t\r\n"

// gap returns the white space before an offset.
func gap(object string, offset int) string {
	return object[len(strings.TrimRight(object[:offset], space)):offset]
}

// layout is the white space before the members of an empty object and before its end.
type layout struct{ member, end string }

func setMember(object, name, value string, empty layout) string {
	all, found := members(object, name)
	added := strconv.Quote(name) + ": " + value
	switch {
	case found >= 0:
		return object[:all[found].value] + value + object[all[found].end:]
	case len(all) == 0:
		return object[:strings.IndexByte(object, '{')+1] + empty.member + added + empty.end + object[strings.LastIndexByte(object, '}'):]
	}
	last := all[len(all)-1]
	return object[:last.end] + "," + gap(object, last.start) + added + object[last.end:]
}

func deleteMember(object, name string) string {
	for {
		switch all, found := members(object, name); {
		case found < 0:
			return object
		case len(all) == 1:
			return "{}"
		case found == 0:
			object = object[:all[0].start] + object[all[1].start:]
		default:
			object = object[:all[found-1].end] + object[all[found].end:]
		}
	}
}

// editEnv returns the document with the edits made to its "env".
func editEnv(document string, edits []Edit) string {
	newline := "\n"
	if strings.Contains(document, "\r\n") {
		newline = "\r\n"
	}
	line, indent := newline+"  ", "  "
	all, found := members(document, "env")
	if len(all) > 0 {
		line = gap(document, all[0].start)
		indent = line[strings.LastIndexByte(line, '\n')+1:]
		line = line[max(0, strings.LastIndex(line, newline)):]
	}
	env := "{}"
	if found >= 0 {
		env = document[all[found].value:all[found].end]
	}
	for _, edit := range edits {
		if edit.New == nil {
			env = deleteMember(env, edit.Name)
		} else {
			env = setMember(env, edit.Name, strconv.Quote(*edit.New), layout{line + indent, line})
		}
	}
	return setMember(document, "env", env, layout{line, newline})
}
