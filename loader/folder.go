package loader

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// Where pins go by default: on the system's BPF file system, or else on one that root mounts.
const (
	systemBPFFS = "/sys/fs/bpf"
	ownBPFFS    = "/run/weir/bpf"
)

const folderPrefix = "netns-"

// ErrInUse means that a running agent holds the pins.
var ErrInUse = errors.New("a running weir agent holds them")

// folder holds the pins of one network namespace, and is locked against every other agent.
type folder struct {
	path string
	lock *os.File
}

func isBPFFS(path string) bool {
	var stat unix.Statfs_t
	return unix.Statfs(path, &stat) == nil && uint32(stat.Type) == unix.BPF_FS_MAGIC
}

func pinDirOrDefault(dir string) string {
	switch {
	case dir != "":
		return dir
	case isBPFFS(systemBPFFS) && !isBPFFS(ownBPFFS):
		return filepath.Join(systemBPFFS, "weir")
	}
	return ownBPFFS
}

// checkPinDir reports why this process could not keep pins in dir.
func checkPinDir(dir string) error {
	existing := dir
	if _, err := os.Stat(dir); errors.Is(err, os.ErrNotExist) {
		existing = filepath.Dir(dir)
	}
	err := unix.Faccessat(unix.AT_FDCWD, existing, unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	if err == nil && !isBPFFS(existing) {
		err = errors.New("it is not on a BPF file system")
	}
	if err == nil || mustMount(dir) {
		return nil
	}
	return fmt.Errorf("cannot keep pins in %s: %w. Give --pin-dir a folder that root has made with: "+
		"mkdir -p DIR && mount -t bpf bpf DIR && chown %d DIR && chmod 700 DIR", dir, err, os.Geteuid())
}

func mustMount(dir string) bool {
	return dir == ownBPFFS && !isBPFFS(dir) && hasCapability(unix.CAP_SYS_ADMIN)
}

// claimFolder locks this network namespace's folder in dir, and creates what is missing.
func claimFolder(dir string) (*folder, error) {
	if err := checkPinDir(dir); err != nil {
		return nil, err
	}
	if err := makePinDir(dir); err != nil {
		return nil, fmt.Errorf("make the pin folder %s: %w", dir, err)
	}
	// Held so that no agent takes another's new folder for an abandoned one.
	all, err := lockFolder(dir, unix.LOCK_EX)
	if err != nil {
		return nil, err
	}
	defer all.unlock()
	path, err := namespaceFolder(dir)
	if err != nil {
		return nil, err
	}
	removeAbandonedFolders(dir, path)
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, err
	}
	claimed, err := lockFolder(path, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, ErrInUse) {
		return nil, fmt.Errorf("%w: stop it, or give this one its own --pin-dir and interfaces", err)
	}
	return claimed, err
}

func makePinDir(dir string) error {
	if !mustMount(dir) {
		return os.MkdirAll(dir, 0o700)
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	// Two agents that start at once must not mount one over the other.
	parent, err := lockFolder(filepath.Dir(dir), unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer parent.unlock()
	if isBPFFS(dir) {
		return nil
	}
	return unix.Mount("bpf", dir, "bpf", unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "mode=700")
}

// namespaceFolder names a folder by the network namespace's cookie, which unlike its inode number is never reused.
func namespaceFolder(dir string) (string, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	defer unix.Close(socket)
	cookie, err := unix.GetsockoptUint64(socket, unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
	if err != nil {
		return "", fmt.Errorf("identify the network namespace: %w", err)
	}
	return filepath.Abs(filepath.Join(dir, fmt.Sprint(folderPrefix, cookie)))
}

// removeAbandonedFolders frees the tables of namespaces that have gone. What it cannot remove does no harm.
func removeAbandonedFolders(dir, own string) {
	paths, _ := entriesOf(dir, folderPrefix)
	for _, path := range paths {
		if filepath.Base(path) == filepath.Base(own) {
			continue
		}
		if other, err := lockFolder(path, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = other.release()
		}
	}
}

func lockFolder(path string, how int) (*folder, error) {
	lock, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open the pin folder: %w", err)
	}
	if err := unix.Flock(int(lock.Fd()), how); err != nil {
		lock.Close()
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = ErrInUse
		}
		return nil, fmt.Errorf("the pins in %s: %w", path, err)
	}
	return &folder{path, lock}, nil
}

func (f *folder) unlock() {
	// Closing is not enough while a child, between fork and exec, shares the descriptor.
	_ = unix.Flock(int(f.lock.Fd()), unix.LOCK_UN)
	f.lock.Close()
}

// release unlocks the folder, and removes it first if it guards no interface.
func (f *folder) release() error {
	defer f.unlock()
	attachments, err := adoptAttachments(f.path)
	if err != nil {
		return err
	}
	inUse := false
	for _, a := range attachments {
		inUse = inUse || a.hasInterface()
		a.link.Close()
	}
	if inUse {
		return nil
	}
	return os.RemoveAll(f.path)
}

// entriesOf returns the paths in dir whose names begin with prefix.
func entriesOf(dir, prefix string) (paths []string, err error) {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}
