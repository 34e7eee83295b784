package probe

import "context"

// CacheFolder returns mpistuck's cache, which only this user can write to.
func CacheFolder() (string, error) { return cacheFolder() }

// Compile runs the C compiler that builds the probe in a folder, with source on its standard input.
func Compile(ctx context.Context, folder, source string, args ...string) error {
	cc, err := findCompiler()
	if err == nil {
		_, err = cc.run(ctx, folder, source, append(args, "-x", "c", "-")...)
	}
	return err
}
