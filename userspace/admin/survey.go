package admin

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"weir/userspace/engine"
)

const (
	surveyRows = 50
	// A survey reads every counter. Resting this many times as long as it took keeps it to a twentieth of a core,
	// however often the metrics are scraped.
	surveyRest = 19
	// longestPerCounter keeps a survey that was merely held up, as by a paused machine, from earning a long rest.
	longestPerCounter = 10 * time.Microsecond
	// surveyPatience is how long a reader waits for a new survey before it takes the one before.
	surveyPatience = time.Second
)

// fillLevels are the shares of a quota at which counters are counted.
var fillLevels = [...]float64{0.8, 0.95, 1}

// Survey sums up all counters.
type Survey struct {
	Time     time.Time `json:"time"`
	Counters int       `json:"counters"` // in use
	Fullest  []Usage   `json:"fullest"`
	Error    string    `json:"error,omitempty"`

	read   int
	quotas map[string]*quotaFill
}

type quotaFill struct {
	fullest float64
	atLeast [len(fillLevels)]int
}

// surveys are taken only when someone asks.
type surveys struct {
	asked chan struct{}

	mu         sync.Mutex
	latest     *Survey
	freshUntil time.Time
	done       chan struct{} // closed when latest is replaced
}

// RunSurveys takes the surveys that readers ask for, until ctx ends.
func (s *Service) RunSurveys(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.surveys.asked:
		}
		began := time.Now()
		survey := s.takeSurvey(ctx)
		took := min(time.Since(began), time.Duration(survey.read+1000)*longestPerCounter)
		s.surveys.publish(survey, max(surveyRest*took, s.SurveyGap))
	}
}

func (s *surveys) publish(survey *Survey, rest time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.latest, s.freshUntil = survey, time.Now().Add(rest)
	close(s.done)
	s.done = make(chan struct{})
	select {
	case <-s.asked: // this one answers it
	default:
	}
}

// get returns nil if the first survey is still under way.
func (s *surveys) get() *Survey {
	s.mu.Lock()
	defer s.mu.Unlock()
	if done := s.done; time.Now().After(s.freshUntil) {
		select {
		case s.asked <- struct{}{}:
		default:
		}
		s.mu.Unlock()
		select {
		case <-done:
		case <-time.After(surveyPatience):
		}
		s.mu.Lock()
	}
	return s.latest
}

func (s *Service) takeSurvey(ctx context.Context) *Survey {
	rules, now := s.Rules(), s.Now()
	survey := &Survey{Time: dateOf(now, now.Steady), quotas: map[string]*quotaFill{}}
	for _, of := range rules.Policy.Compiled {
		if of.Terms.Shape.IsQuota() {
			survey.quotas[of.Name] = new(quotaFill)
		}
	}
	fullest := ranking[Usage]{most: surveyRows, compare: fullestFirst}
	err := rules.Usage(now, nil, func(counter engine.Usage) bool {
		if survey.read++; counter.Used == 0 {
			return true
		}
		survey.Counters++
		filled := share(counter.Used, counter.Terms.Max)
		if !fullest.cut || filled >= fullest.items[surveyRows-1].Share() {
			fullest.add(usageOf(now, &counter.Key, counter.Used, counter.Terms.Max, counter.Reset))
		}
		if quota := survey.quotas[counter.Limit]; quota != nil {
			quota.fullest = max(quota.fullest, filled)
			for i, level := range fillLevels {
				if filled >= level {
					quota.atLeast[i]++
				}
			}
		}
		return ctx.Err() == nil
	})
	if survey.Fullest = fullest.sorted(); err != nil {
		survey.Error, survey.quotas = err.Error(), nil
	}
	return survey
}

// Anyone may read the metrics, so they name no tenant.
var (
	fullestDesc = prometheus.NewDesc("weir_quota_fullest_ratio", "The share of a quota that its fullest counter has used.", []string{"limit"}, nil)
	filledDesc  = prometheus.NewDesc("weir_quota_filled_counters", "Counters that have used at least this share of a quota.", []string{"limit", "share"}, nil)
	ordersDesc  = prometheus.NewDesc("weir_orders", "Blocks and overrides that operators have in force.", []string{"kind"}, nil)
	historyDesc = prometheus.NewDesc("weir_history_healthy", "1 if the daily history is being recorded.", nil, nil)
)

// Describe implements prometheus.Collector.
func (s *Service) Describe(descs chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{fullestDesc, filledDesc, ordersDesc, historyDesc} {
		descs <- desc
	}
}

// Collect implements prometheus.Collector.
func (s *Service) Collect(out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	blocks, overrides := s.countOrders()
	gauge(ordersDesc, float64(blocks), "block")
	gauge(ordersDesc, float64(overrides), "override")
	if s.History.Health() == nil {
		gauge(historyDesc, 1)
	} else {
		gauge(historyDesc, 0)
	}
	survey := s.surveys.get()
	if survey == nil {
		return
	}
	for name, quota := range survey.quotas {
		gauge(fullestDesc, quota.fullest, name)
		for i, level := range fillLevels {
			gauge(filledDesc, float64(quota.atLeast[i]), name, strconv.FormatFloat(level, 'g', -1, 64))
		}
	}
}
