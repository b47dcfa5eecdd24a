package clock

import (
	"testing"
	"time"
)

func TestAWaitIsRoundedUpToAtLeastASecond(t *testing.T) {
	for wait, want := range map[Micros]int64{0: 1, 1: 1, Second: 1, Second + 1: 2, 600 * Second: 600} {
		if got := wait.CeilSeconds(); got != want {
			t.Errorf("%d µs is %d s, want %d", wait, got, want)
		}
	}
}

func TestSteadyTimeIsTheBootClockPlusTheOrigin(t *testing.T) {
	before, date := Boot(), time.Now()
	c := NewLive(Day)
	c.align()
	slack := Boot() - before + readingNoise
	now := c.Now()
	if after := Boot(); now.Steady-Day < before-slack || now.Steady-Day > after+readingNoise {
		t.Errorf("steady time less the origin is %d, and the boot clock ran from %d to %d", now.Steady-Day, before, after)
	}
	if got := now.Time(); got.Before(date.Add(-slack.Duration())) || got.After(time.Now().Add(slack.Duration())) {
		t.Errorf("wall time is %v at %v", got, date)
	}
}

func TestOnlyASuspendMovesSteadyTime(t *testing.T) {
	const boot, date = 100 * Second, 20_000 * Day
	c := &Live{}
	for _, reading := range []struct {
		what                 string
		elapsed, boot, date  Micros
		wantSteady, wantWall Micros
	}{
		{"the start", 0, boot, date, boot, date},
		{"a step far ahead", Second, boot + Second, date + 9000*Day, boot + Second, date + 9000*Day},
		{"a step back", 2 * Second, boot + 2*Second, date - Day, boot + 2*Second, date - Day},
		{"a pause between the readings", 3 * Second, boot + 2*Second, date, boot + 3*Second, date},
		{"an hour's suspend", 4 * Second, boot + 3604*Second, date + 3601*Second, boot + 3604*Second, date + 3601*Second},
	} {
		c.follow(reading.elapsed, reading.boot, reading.date)
		steady, wall := reading.elapsed+Micros(c.steady.Load()), reading.elapsed+Micros(c.wall.Load())
		if steady != reading.wantSteady || wall != reading.wantWall {
			t.Errorf("after %s: steady %d and wall %d, want %d and %d", reading.what, steady, wall, reading.wantSteady, reading.wantWall)
		}
	}
}
