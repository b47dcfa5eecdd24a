package report

import (
	_ "embed"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
	"strings"

	"weir/userspace/clock"
	"weir/userspace/console"
)

// HTMLStart is how a report's file begins.
const HTMLStart = "<!doctype html>"

var (
	//go:embed page.html
	pageText string
	//go:embed page.css
	pageStyle string
)

// WriteHTML writes the report as one page, with no script and nothing to fetch.
func (r *Report) WriteHTML(to io.Writer) error {
	page, err := template.New("page").Funcs(template.FuncMap{
		"style":   func() template.CSS { return template.CSS(pageStyle) },
		"safe":    func(value any) string { return console.Safe(fmt.Sprint(value)) },
		"count":   console.Count[int64],
		"more":    console.Count[int],
		"percent": func(part int64) string { return percent(part, r.Requests) },
		"when":    when,
		"place":   r.Place,
		"tone":    r.tone,
		"traffic": r.traffic,
		"alone":   func(cause CauseCount) plot { return r.plot(layer{r.tone(cause.Cause), &cause.refused}) },
		"during":  r.during,
		"gauge":   gaugeOf,
		"ticks":   r.ticks,
		"bin":     func() string { return span(r.timeline.width) },
	}).Parse(pageText)
	if err != nil {
		return err
	}
	return page.Execute(to, r)
}

const tones = 7 // as page.css has

// tone gives a cause the same colour under both policies.
func (r *Report) tone(cause Cause) string {
	var seen []Cause
	for _, policy := range r.Policies {
		for _, known := range policy.Causes {
			if !slices.Contains(seen, known.Cause) {
				seen = append(seen, known.Cause)
			}
		}
	}
	return fmt.Sprintf("tone%d", slices.Index(seen, cause)%tones)
}

// plot is stacked bars in a box of Bins by 100.
type plot struct {
	Bins      int
	Top, Half string
	Paths     []path
}

type path struct{ Tone, Outline string }

type layer struct {
	tone   string
	counts *series
}

func (r *Report) traffic(policy Policy) plot {
	layers := []layer{{"allowed", &policy.allowed}}
	for i, cause := range policy.Causes {
		layers = append(layers, layer{r.tone(cause.Cause), &policy.Causes[i].refused})
	}
	return r.plot(layers...)
}

func (r *Report) plot(layers ...layer) plot {
	var totals, floors series
	for _, layer := range layers {
		for bin, count := range layer.counts {
			totals[bin] += count
		}
	}
	top := roundUp(slices.Max(totals[:]))
	drawn := plot{Bins: r.timeline.bins, Top: console.Count(top), Half: console.Count(top / 2)}
	for _, layer := range layers {
		var outline strings.Builder
		for bin, count := range layer.counts {
			if count > 0 {
				// A few refusals among many requests must still show.
				height := max(100*float64(count)/float64(top), 0.6)
				fmt.Fprintf(&outline, "M%d.08 %.2fh.84v-%.2fh-.84z", bin, 100-100*float64(floors[bin])/float64(top), height)
				floors[bin] += count
			}
		}
		drawn.Paths = append(drawn.Paths, path{layer.tone, outline.String()})
	}
	return drawn
}

// roundUp returns a round, even number for the top of an axis.
func roundUp(count int64) int64 {
	for scale := int64(1); ; scale *= 10 {
		for _, step := range []int64{2, 3, 4, 6, 8, 10, 12, 16} {
			if top := step * scale; top >= count && top%2 == 0 {
				return top
			}
		}
	}
}

// stretch is a part of a box, in percent of its width.
type stretch struct{ Start, Width float64 }

func (r *Report) position(wall clock.Micros) float64 {
	line := &r.timeline
	return min(math.Round(1e4*float64(max(wall-line.start, 0))/float64(line.width*clock.Micros(line.bins)))/100, 100)
}

func (r *Report) during(row Refusal) stretch {
	const least = 1.5
	start := min(r.position(clock.At(row.First).Wall), 100-least)
	return stretch{start, max(r.position(clock.At(row.Last).Wall)-start, least)}
}

type tick struct {
	At    float64
	Label string
}

// ticks are round times along the plots.
func (r *Report) ticks() (ticks []tick) {
	line := &r.timeline
	length, step := line.width*clock.Micros(line.bins), clock.Second
	for i := 0; length/step > 9; i++ {
		if step *= 2; i < len(widths) {
			step = widths[i] * clock.Second
		}
	}
	for at := (line.start + step - 1) / step * step; at < line.start+length; at += step {
		layout := "15:04"
		switch {
		case step >= 30*clock.Day:
			layout = "2 Jan 2006"
		case at%clock.Day == 0 && step >= 60*clock.Second:
			layout = "2 Jan"
		case step < 60*clock.Second:
			layout = "15:04:05"
		}
		ticks = append(ticks, tick{r.position(at), timeOf(at).Format(layout)})
	}
	return ticks
}

// gauge draws a peak on a scale that puts every max of a table at Mark.
type gauge struct {
	Within, Over, Mark float64
	Tone               string
}

func gaugeOf(of Limit, peak Peak) gauge {
	share := func(peak Peak) float64 {
		if peak.Max == nil {
			return 0
		}
		return float64(peak.Asked) / float64(*peak.Max)
	}
	const widest = 2.5 // times the max; a longer bar is cut, or it would squash the others
	mark := 99 / min(max(share(of.Peaks.Rows[0]), 1), widest)
	drawn := gauge{Within: min(share(peak), 1) * mark, Over: min(max(share(peak)-1, 0)*mark, 100-mark), Mark: mark, Tone: "calm"}
	if share(peak) >= 0.8 {
		drawn.Tone = "near"
	}
	return drawn
}
