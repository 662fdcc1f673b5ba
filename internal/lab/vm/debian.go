package vm

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"streamwatch/internal/lab"
)

// Tree returns a directory that holds Debian's packages for an architecture,
// with all they depend on, unpacked and not configured. Do not change it.
func Tree(t lab.T, arch string, packages ...string) string {
	t.Helper()
	name := fmt.Sprintf("debian/tree-%s-%.6x", arch, sha256.Sum256([]byte(strings.Join(packages, " "))))
	return lab.Installed(t, name, func(dir string) error {
		return withAPT(arch, func(apt apt) error {
			if err := lab.Run(apt.command("apt-get", append([]string{"install", "--download-only", "--no-install-recommends", "-y"}, packages...)...)); err != nil {
				return err
			}
			return apt.unpack(filepath.Join(dir, "tree"))
		})
	}) + "/tree"
}

// kernelPackages are Debian 12's packages that depend on the latest build of each series.
var kernelPackages = map[string]string{"6.1": "linux-image-cloud-", "6.12": "linux-image-6.12-cloud-"}

var kernelBuild = regexp.MustCompile(`Depends: (linux-image-(\S+))`)

// kernelTree returns a directory with /boot and /lib/modules of a kernel.
func kernelTree(t lab.T, arch, series string) string {
	t.Helper()
	return lab.Installed(t, fmt.Sprintf("debian/linux-%s-%s", series, arch), func(dir string) error {
		return withAPT(arch, func(apt apt) error {
			meta := kernelPackages[series] + arch
			out, _ := apt.command("apt-cache", "depends", meta).CombinedOutput()
			build := kernelBuild.FindStringSubmatch(string(out))
			if build == nil {
				return fmt.Errorf("apt has no %s; the kernels come from Debian 12's sources: %s", meta, out)
			}
			if err := lab.Run(apt.command("apt-get", "download", build[1])); err != nil {
				return err
			}
			if err := apt.unpack(dir); err != nil {
				return err
			}
			return lab.Run(exec.Command(lab.Program(t, "depmod"), "-b", dir, build[2]))
		})
	})
}

// apt is a state directory that lets apt fetch for any architecture, and leaves the machine's own state alone.
type apt struct{ dir, arch string }

func withAPT(arch string, f func(apt) error) error {
	return lab.Try(func(t lab.T) {
		a := apt{lab.Scratch(t), arch}
		for _, dir := range []string{"lists/partial", "archives/partial", "sources"} {
			lab.Check(t, os.MkdirAll(filepath.Join(a.dir, dir), 0o755))
		}
		lab.Check(t, os.WriteFile(a.dir+"/status", nil, 0o644))
		// Other publishers' sources need not have this architecture.
		if sources, err := os.ReadFile("/etc/apt/sources.list.d/debian.sources"); err == nil {
			lab.Check(t, os.WriteFile(a.dir+"/sources/debian.sources", sources, 0o644))
		}
		lab.Check(t, lab.Run(a.command("apt-get", "update")))
		lab.Check(t, f(a))
	})
}

func (a apt) command(tool string, args ...string) *exec.Cmd {
	cmd := exec.Command(tool, args...)
	for _, option := range []string{
		"APT::Architecture=" + a.arch, "APT::Architectures=" + a.arch, "Acquire::Languages=none", "APT::Sandbox::User=root",
		"Dir::State=" + a.dir, "Dir::State::status=" + a.dir + "/status", "Dir::Cache=" + a.dir, "Dir::Etc::SourceParts=" + a.dir + "/sources",
	} {
		cmd.Args = append(cmd.Args, "-o", option)
	}
	cmd.Dir, cmd.Env = a.dir+"/archives", append(os.Environ(), "LC_ALL=C")
	return cmd
}

func (a apt) unpack(dir string) error {
	archives, err := filepath.Glob(a.dir + "/archives/*.deb")
	for _, archive := range archives {
		err = errors.Join(err, lab.Run(exec.Command("dpkg-deb", "-x", archive, dir)))
	}
	return err
}
