package report

import "weir/userspace/clock"

const maxBins = 240

// widths are the bins' lengths in seconds. Each divides the next, so bins merge exactly; past the last, they double.
var widths = []clock.Micros{1, 5, 10, 30, 60, 300, 600, 1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86_400}

// series is a count for each bin of a timeline.
type series [maxBins]int64

// timeline divides a span that is not known beforehand into a fixed number of bins.
type timeline struct {
	start, width clock.Micros
	bins         int // in use
	all          []*series
}

// bin returns the index for a time, after widening the bins if it is past the last.
func (t *timeline) bin(at clock.Micros) int {
	if t.width == 0 {
		t.start, t.width = at-at%clock.Second, clock.Second
	}
	for at >= t.start+maxBins*t.width {
		t.widen()
	}
	bin := int(max(at-t.start, 0) / t.width)
	t.bins = max(t.bins, bin+1)
	return bin
}

func (t *timeline) widen() {
	width := 2 * t.width
	for _, seconds := range widths {
		if seconds*clock.Second > t.width {
			width = seconds * clock.Second
			break
		}
	}
	start := t.start - t.start%width
	moved := func(bin int) int { return int((t.start + clock.Micros(bin)*t.width - start) / width) }
	for _, counts := range t.all {
		var merged series
		for bin, count := range counts {
			merged[moved(bin)] += count
		}
		*counts = merged
	}
	t.start, t.width, t.bins = start, width, moved(t.bins-1)+1
}

func (t *timeline) newSeries() *series {
	t.all = append(t.all, new(series))
	return t.all[len(t.all)-1]
}

func (s *series) sum() (total int64) {
	for _, count := range s {
		total += count
	}
	return total
}
