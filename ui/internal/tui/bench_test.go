package tui

import (
	"slices"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"

	"mpistuck/internal/simulated"
)

// tour visits every pane and order, opens the largest group, filters and marks. Each key changes the screen.
const tour = "1 2 3 4 5 6 7 8 w t m d L 1 j enter j j pgdown G g f esc o G o o o o o / r e d u c e enter a a esc g j enter g ? esc z z w"

// stopwatch tells when a key has been laid out, and when the terminal is written to after that.
type stopwatch struct {
	*model
	pressed       time.Time
	laid          chan time.Duration
	ready, writes chan struct{}
}

func (s *stopwatch) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	if _, is := msg.(tea.KeyPressMsg); is {
		s.pressed = time.Now()
	}
	first := s.now == nil
	_, cmd := s.model.Update(msg)
	if first && s.now != nil {
		close(s.ready)
	}
	return s, cmd
}

func (s *stopwatch) View() tea.View {
	view := s.model.View()
	if !s.pressed.IsZero() {
		select {
		case <-s.writes:
		default:
		}
		s.laid <- time.Since(s.pressed)
		s.pressed = time.Time{}
	}
	return view
}

func (s *stopwatch) Write(frame []byte) (int, error) {
	select {
	case s.writes <- struct{}{}:
	default:
	}
	return len(frame), nil
}

// keyTimes runs the real program on a simulated job that is sampled every second. It returns, for
// each key of the tour, the median time to lay out the screen and to write the frame.
func keyTimes(b *testing.B, ranks int) (laid, written []time.Duration) {
	const rounds = 5
	m := liveModel(b.Context(), sourceOf(simulated.Mismatch(ranks, ranks/3)), Options{Interval: time.Second})
	defer m.work.finish()
	s := &stopwatch{model: m, laid: make(chan time.Duration, 1), ready: make(chan struct{}), writes: make(chan struct{}, 1)}
	program := tea.NewProgram(s, tea.WithInput(nil), tea.WithOutput(s), tea.WithWindowSize(160, 48), tea.WithColorProfile(colorprofile.ANSI256), tea.WithoutSignalHandler())
	go func() { _, _ = program.Run() }()
	defer program.Wait()
	defer program.Quit()
	<-s.ready
	keys := strings.Fields(tour)
	layouts, frames := make([][rounds]time.Duration, len(keys)), make([][rounds]time.Duration, len(keys))
	for round := range rounds {
		for i, name := range keys {
			began := time.Now()
			program.Send(keyNamed(name))
			layouts[i][round] = <-s.laid
			select {
			case <-s.writes:
			case <-time.After(10 * time.Second):
				b.Fatalf("key %d, %s, changed nothing", i, name)
			}
			frames[i][round] = time.Since(began)
		}
	}
	for i := range keys {
		laid, written = append(laid, median(layouts[i][:])), append(written, median(frames[i][:]))
	}
	return laid, written
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

// The time to a frame includes the wait for the renderer, which draws 60 times a second.
func BenchmarkKeyToFrameAt100000SimulatedRanks(b *testing.B) {
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	for b.Loop() {
		fewLaid, few := keyTimes(b, 100)
		manyLaid, many := keyTimes(b, 100_000)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(ms(median(many)), "ms/median-key")
		b.ReportMetric(ms(slices.Max(many)), "ms/slowest-key")
		b.ReportMetric(ms(median(few)), "ms/median-key-at-100")
		b.ReportMetric(ms(median(many))/ms(median(few)), "x-100-ranks")
		b.ReportMetric(ms(median(manyLaid)), "ms/median-layout")
		b.ReportMetric(ms(slices.Max(manyLaid)), "ms/slowest-layout")
		b.ReportMetric(ms(median(fewLaid)), "ms/median-layout-at-100")
	}
}
