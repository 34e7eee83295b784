package lab

import (
	"fmt"
	"strings"
)

// Figures returns the lines of a program's output that are a name and a number.
func Figures(output string) map[string]float64 {
	figures := map[string]float64{}
	for line := range strings.Lines(output) {
		var name string
		var figure float64
		if _, err := fmt.Sscan(line, &name, &figure); err == nil {
			figures[name] = figure
		}
	}
	return figures
}
