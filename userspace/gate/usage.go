package gate

import (
	"encoding/json"
	"net/http"
	"time"

	"weir/userspace/identity"
	"weir/userspace/limit"
)

// allowance is one row of the usage route. Max and Remaining are null for an unlimited one.
type allowance struct {
	Limit      string    `json:"limit"`
	Capability string    `json:"capability,omitempty"`
	Region     string    `json:"region,omitempty"`
	Used       int64     `json:"used"`
	Max        *int64    `json:"max"`
	Remaining  *int64    `json:"remaining"`
	ResetsAt   time.Time `json:"resets_at"`
}

func (g *Gate) reportUsage(header identity.Header, out *Ruling) {
	decision := &out.Decision
	report := struct {
		Org     string      `json:"org"`
		Project string      `json:"project"`
		Limits  []allowance `json:"limits"`
	}{decision.Tenant.Org.String(), decision.Tenant.Project.String(), []allowance{}}
	err := out.Rules.Allowances(decision.At, &out.Request, func(subject *limit.Subject, charge *limit.Charge) {
		row := allowance{Limit: charge.Limit, Used: charge.Used, ResetsAt: decision.At.Add(charge.Reset).Time()}
		if charge.By&limit.ByCapability != 0 {
			row.Capability = subject.Capability
		}
		if charge.By&limit.ByRegion != 0 {
			row.Region = subject.Region
		}
		if charge.Terms.Max != limit.Unlimited {
			row.Max, row.Remaining = new(charge.Terms.Max), new(charge.Remaining())
		}
		report.Limits = append(report.Limits, row)
	})
	if err == nil {
		out.Reply.Body, err = json.Marshal(report)
	}
	if err != nil {
		g.warnOfOutage(err)
		out.Fail(header, http.StatusServiceUnavailable, "Usage cannot be read right now. Try again shortly.")
		return
	}
	out.Reply.Status = http.StatusOK
	out.Reply.Add("Content-Type", "application/json")
	out.Reply.Add("Cache-Control", "no-store")
}
