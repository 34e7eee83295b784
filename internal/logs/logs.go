// Package logs writes the trace that MPISTUCK_LOG asks for. Everything is logged through log/slog at
// the debug level, so a program that uses mpistuck's packages sees it only if it asks.
package logs

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"time"

	"mpistuck/inspect"
)

// Start sends the log to the file that MPISTUCK_LOG names, if it does.
func Start() error {
	path := os.Getenv("MPISTUCK_LOG")
	if path == "" {
		return nil
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return fmt.Errorf("MPISTUCK_LOG: %w; name a file that you can write, or unset it", err)
	}
	slog.SetDefault(slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug})))
	return nil
}

func isOn() bool { return slog.Default().Enabled(context.Background(), slog.LevelDebug) }

// Laps returns a function that logs what has been read since its last call, and how long that took.
func Laps(about ...any) func(what string) {
	if !isOn() {
		return func(string) {}
	}
	logger, began := slog.With(about...), time.Now()
	return func(what string) {
		logger.Debug("read", "what", what, "took", time.Since(began))
		began = time.Now()
	}
}

// Gaps logs what a Snapshot lacks, and why.
func Gaps(s *inspect.Snapshot) {
	if !isOn() {
		return
	}
	for _, u := range s.Unreachable {
		slog.Debug("unreachable", "host", u.Host, "ranks", u.Ranks, "why", u.Why)
	}
	for i := range s.Ranks {
		for _, u := range s.Ranks[i].Unobserved {
			slog.Debug("unobserved", "rank", s.Ranks[i].Rank, "what", u.What, "why", u.Why)
		}
	}
}
