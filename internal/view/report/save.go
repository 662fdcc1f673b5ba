package report

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Save writes a report to the named file. With no name it makes one up from
// stem and extension that replaces nothing, and returns it.
func Save(name, stem, extension string, content []byte) (string, error) {
	if name != "" {
		return name, os.WriteFile(name, content, 0o600)
	}
	name = stem + extension
	for n := 2; ; n++ {
		file, err := os.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			_, err = file.Write(content)
			return name, errors.Join(err, file.Close())
		}
		if !errors.Is(err, fs.ErrExist) {
			return "", fmt.Errorf("%w; choose another place with --output", err)
		}
		name = fmt.Sprintf("%s-%d%s", stem, n, extension)
	}
}
