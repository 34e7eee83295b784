package tui

import (
	"bytes"
	"context"
	"os"
	"path/filepath"

	tea "charm.land/bubbletea/v2"

	"mpistuck/ui/internal/fresh"
	"mpistuck/ui/internal/page"
	"mpistuck/ui/internal/report"
)

// save writes the text report of the moment on the screen, with the marked ranks in full.
func (m *model) save() tea.Cmd {
	now, options := m.now, report.Options{Ranks: m.list.marked}
	return m.work.do(func(context.Context) update {
		var text bytes.Buffer
		_ = report.Write(&text, "text", now.Snapshot, now.Diagnosis, options)
		folder, _ := os.Getwd()
		stem, err := fresh.Name(filepath.Join(folder, "mpistuck-"+now.Time.Local().Format("20060102-150405")), func(stem string) error {
			return fresh.Write(stem+".txt", text.Bytes())
		})
		return func(m *model) tea.Cmd {
			if err != nil {
				m.say(page.Bad, "The report was not saved: %v", err)
			} else {
				m.say(page.Good, "Saved the report as %s.txt", stem)
			}
			return nil
		}
	})
}

func (m *model) cannotRecord() string {
	switch {
	case m.player != nil:
		return "this is a recording"
	case m.options.Record == nil:
		return "this job cannot be recorded"
	case m.now.ended() && !m.live.recording:
		return "the job has ended"
	}
	return ""
}

func (m *model) record() tea.Cmd {
	on, record := !m.live.recording, m.options.Record
	m.live.recording = false
	return m.work.do(func(context.Context) update {
		path, err := record(on)
		return func(m *model) tea.Cmd {
			switch m.live.recording = on && err == nil; {
			case err != nil:
				m.notice = paragraphs(page.Bad, err.Error())
			case on:
				m.say(page.Good, "Recording to %s. R stops.", path)
			default:
				m.say(page.Good, "Saved the recording. Open it with: mpistuck replay %s", path)
			}
			return nil
		}
	})
}
