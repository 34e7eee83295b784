package tui

import (
	"strings"
	"unicode/utf8"

	tea "charm.land/bubbletea/v2"

	"mpistuck/ui/internal/page"
)

// dialog is a box over the screen: a text to read, a question, or a menu.
type dialog struct {
	title   string
	text    []page.Line
	choices []choice
	// yes answers a question. Only y does that, so that an enter too many changes no rank.
	yes    update
	yesTo  string
	chosen int // -1 until the user picks one, where the first could end the job
	top    int
	wide   bool
}

type choice struct {
	name, about string
	do          update
}

func (d *dialog) hints() []hint {
	switch {
	case d.yes != nil:
		return []hint{{"y", d.yesTo}, {"n", "cancel"}}
	case d.choices != nil:
		return []hint{{"↑↓", "select"}, {"enter", "choose"}, {"esc", "cancel"}}
	}
	return []hint{{"↑↓", "scroll"}, {"esc", "close"}}
}

// frame lays the dialog out in the middle of a screen.
func (d *dialog) frame(width, height int) box {
	b := box{width: min(width, either(d.wide, 80, 72)), focused: true}
	b.title = b.titled(page.Strong.Of(d.title))
	text := page.Wrap(d.text, textWidth(b.width))
	menu := page.Table("|", d.choices, len(d.choices), func(c choice) page.Line { return page.Row(page.Strong.Of(c.name), page.Plain.Of(c.about)) })
	if d.yes != nil {
		menu = []page.Line{page.Row(page.Warn.Of(" y ").On(page.Filled), page.Plain.Ofs(" %s   ", d.yesTo), page.Accent.Of(" n ").On(page.Filled), page.Plain.Of(" cancel"))}
	}
	b.sheet = sheetOf(page.Join(text, menu), textWidth(b.width))
	b.height = min(height-2, b.sheet.rows+2)
	b.x, b.y = (width-b.width)/2, (height-b.height)/2
	d.top = clamp(d.top, 0, b.sheet.rows-b.room())
	b.cursor = cursor{row: -1, top: d.top}
	if d.choices != nil {
		b.cursor = cursor{row: b.sheet.rows - len(menu) + max(d.chosen, 0), moved: true}
		if b.cursor.settle(b.sheet, b.room()); d.chosen < 0 {
			b.cursor.row = -1
		}
	}
	return b
}

func (d *dialog) scroll(by int) {
	if by != 0 {
		d.top, d.chosen = max(0, d.top+by), clamp(d.chosen+by, 0, len(d.choices)-1)
	}
}

var dialogMoves = map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -10, "pgdown": 10, "space": 10, "home": -far, "g": -far, "end": far, "G": far}

// press returns what was chosen, and whether the dialog closes.
func (d *dialog) press(key string) (chosen update, closes bool) {
	switch {
	case key == "y" && d.yes != nil:
		return d.yes, true
	case key == "enter" && d.chosen < 0:
		return nil, false
	case key == "enter" && d.choices != nil:
		return d.choices[d.chosen].do, true
	case key == "esc" || key == "q" || key == "n" || key == "?" || key == "enter" && d.yes == nil:
		return nil, true
	}
	d.scroll(dialogMoves[key])
	return nil, false
}

// prompt is a line of input in the footer.
//
// The text input of Bubbles is not used, since importing it makes every command search the PATH
// for clipboard tools as it starts, and a PATH may lead to the file system that hung the job.
type prompt struct {
	label, text, example string
	changed              func(*model, string) // may be nil
	done                 func(*model, string) tea.Cmd
}

const longestInput = 500

func (p *prompt) set(m *model, text string) {
	if p.text = text[:min(len(text), longestInput)]; p.changed != nil {
		p.changed(m, p.text)
	}
}

func (p *prompt) press(m *model, key tea.KeyPressMsg) tea.Cmd {
	switch key.String() {
	case "enter":
		m.prompt = nil
		return p.done(m, p.text)
	case "esc":
		m.prompt = nil
		p.set(m, "")
	case "backspace", "ctrl+h":
		_, size := utf8.DecodeLastRuneInString(p.text)
		p.set(m, p.text[:len(p.text)-size])
	case "ctrl+w":
		p.set(m, p.text[:strings.LastIndex(strings.TrimRight(p.text, " "), " ")+1])
	case "ctrl+u":
		p.set(m, "")
	default:
		p.set(m, p.text+key.Text)
	}
	return nil
}

func (p *prompt) line(width int) page.Line {
	line := page.Row(page.Accent.Ofs(" %s", p.label), page.Strong.Of(p.text), page.Gap(1).On(page.Filled))
	if p.text == "" {
		return line.Then(page.Faint.Ofs(" such as  %s", p.example)).Window(0, width)
	}
	right := hints(width, hint{"enter", "done"}, hint{"esc", "cancel"})
	room := width - right.Width() - 1
	return spread(line.Window(max(0, line.Width()-room), room), right, width)
}
