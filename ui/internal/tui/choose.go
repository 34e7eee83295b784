package tui

import (
	"cmp"
	"context"
	"fmt"
	"os"

	tea "charm.land/bubbletea/v2"

	"mpistuck/inspect"
	"mpistuck/internal/words"
	"mpistuck/ui/internal/page"
)

// Choose lets the user pick one of several jobs. It returns nil if they pick none.
func Choose(ctx context.Context, jobs []inspect.Job) (*inspect.Job, error) {
	c := &chooser{display: newDisplay(os.Getenv), menu: dialog{title: fmt.Sprintf("%d jobs are running", len(jobs))}}
	for _, job := range jobs {
		about := fmt.Sprintf("%s: %s of %s, under %s", job.Program, words.Plural(job.Size, "rank"), job.User, cmp.Or(job.Launcher, "no launcher"))
		c.menu.choices = append(c.menu.choices, choice{name: job.ID, about: about})
	}
	if err := show(ctx, c); err != nil || !c.picked {
		return nil, err
	}
	return &jobs[c.menu.chosen], nil
}

type chooser struct {
	display display
	menu    dialog
	picked  bool
}

func (c *chooser) Init() tea.Cmd { return tea.RequestBackgroundColor }

func (c *chooser) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	c.display.follow(msg)
	if pressed, is := msg.(tea.KeyPressMsg); is {
		if _, closes := c.menu.press(pressed.String()); closes || pressed.String() == "ctrl+c" {
			c.picked = pressed.String() == "enter"
			return c, tea.Quit
		}
	}
	return c, nil
}

func (c *chooser) View() tea.View {
	width, height := max(c.display.width, narrowest), max(c.display.height, 5)
	rows := make([]page.Line, height)
	rows[0], rows[height-1] = page.Row(brand()), hints(width, c.menu.hints()...)
	lay(rows, c.menu.frame(width, height))
	return c.display.paint(rows)
}
