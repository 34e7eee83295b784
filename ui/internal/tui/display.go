package tui

import (
	"cmp"
	"image/color"
	"strings"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"mpistuck/ui/internal/page"
)

// palette gives each tone a colour. Without a colour for the cursor, its row is shown in reverse.
type palette struct{ faint, accent, good, warn, bad, cursor color.Color }

func indexed(n uint8) color.Color { return ansi.IndexedColor(n) }

var (
	onDark  = palette{indexed(245), indexed(75), indexed(114), indexed(215), indexed(203), indexed(237)}
	onLight = palette{indexed(242), indexed(25), indexed(28), indexed(130), indexed(160), indexed(253)}
	// onEither is for a terminal that does not tell its background.
	onEither = palette{indexed(244), indexed(32), indexed(28), indexed(166), indexed(196), nil}
	// sixteen avoids yellow and blue, each of which is unreadable on one of the backgrounds.
	sixteen = palette{nil, ansi.Cyan, ansi.Green, ansi.Magenta, ansi.Red, nil}
)

func (p palette) style(tone page.Tone, ground page.Ground) lipgloss.Style {
	style := lipgloss.NewStyle().Bold(tone == page.Strong || tone == page.Bad || ground == page.Filled)
	if ground == page.Lit && p.cursor == nil {
		return style.Reverse(true)
	}
	ink := map[page.Tone]color.Color{page.Faint: p.faint, page.Accent: p.accent, page.Good: p.good, page.Warn: p.warn, page.Bad: p.bad}[tone]
	if ink != nil {
		style = style.Foreground(ink)
	}
	if ground == page.Lit {
		return style.Background(p.cursor)
	}
	return style.Reverse(ground == page.Filled).Faint(tone == page.Faint && ink == nil)
}

// display is what is known of the terminal.
type display struct {
	width, height int
	ascii         bool
	profile       colorprofile.Profile
	background    palette
	starts        [page.Bad + 1][page.Filled + 1]string // the escape sequence that begins each style
}

func newDisplay(getenv func(string) string) display {
	locale := strings.ToUpper(cmp.Or(getenv("LC_ALL"), getenv("LC_CTYPE"), getenv("LANG")))
	return display{ascii: !strings.Contains(strings.ReplaceAll(locale, "-", ""), "UTF8"), background: onEither}
}

// follow takes note of what the terminal tells about itself.
func (d *display) follow(msg tea.Msg) {
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		d.width, d.height = msg.Width, msg.Height
		return
	case tea.ColorProfileMsg:
		d.profile = msg.Profile
	case tea.BackgroundColorMsg:
		d.background = either(msg.IsDark(), onDark, onLight)
	default:
		return
	}
	colours := either(d.profile >= colorprofile.ANSI256, d.background, sixteen)
	for tone := range d.starts {
		for ground := range d.starts[tone] {
			d.starts[tone][ground], _, _ = strings.Cut(colours.style(page.Tone(tone), page.Ground(ground)).Render("x"), "x")
		}
	}
}

// paint turns the rows of the screen into a frame.
func (d *display) paint(rows []page.Line) tea.View {
	var out strings.Builder
	for i, row := range rows {
		if i > 0 {
			out.WriteByte('\n')
		}
		for _, span := range row.Spans {
			start, text := d.starts[span.Tone][span.Ground], span.String()
			if d.ascii {
				text = toASCII(text)
			}
			if start != "" && text != "" {
				text = start + text + ansi.ResetStyle
			}
			out.WriteString(text)
		}
	}
	view := tea.NewView(out.String())
	view.AltScreen, view.MouseMode = true, tea.MouseModeCellMotion
	return view
}

// toASCII keeps the width of the text, with a question mark for each cell that has no stand-in.
func toASCII(text string) string {
	var out strings.Builder
	for text = page.PlainDrawing(text); text != ""; {
		cluster, width := ansi.FirstGraphemeCluster(text, ansi.GraphemeWidth)
		text = text[len(cluster):]
		if len(cluster) > 1 || cluster[0] >= utf8.RuneSelf {
			cluster = strings.Repeat("?", width)
		}
		out.WriteString(cluster)
	}
	return out.String()
}
