// Package fresh writes the files that mpistuck names itself, without replacing any.
package fresh

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// Name calls create with name, then with name-2 and so on, until the name is free.
func Name(name string, create func(name string) error) (string, error) {
	for n, tried := 2, name; ; n, tried = n+1, fmt.Sprintf("%s-%d", name, n) {
		if err := create(tried); !errors.Is(err, fs.ErrExist) {
			return tried, err
		}
	}
}

// Write creates a file that only its owner can read, whole or not at all.
func Write(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(content)
	if err = cmp.Or(err, file.Close()); err != nil {
		_ = os.Remove(path)
	}
	return err
}
