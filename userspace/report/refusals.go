package report

import (
	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/engine"
	"weir/userspace/limit"
	"weir/userspace/replay"
	"weir/userspace/trace"
)

type refusalRow struct {
	cause       Cause
	requests    int64
	first, last clock.Micros
	file        string
	line        int64
}

// refusals counts by party and cause.
type refusals struct {
	ledger[refusalRow]
	total int64
}

func newRefusals() refusals {
	return refusals{ledger: newLedger(func(row *refusalRow) weight { return weight{float64(row.requests), -int64(row.first)} })}
}

func causeOf(trial *replay.Trial) Cause {
	refusal, shadowed := trial.Refusal()
	return Cause{Verdict: refusal.Verdict, Limit: refusal.Limit, Shadow: shadowed}
}

// add counts the trial's latest refusal against its tenant, or against its address if that is to blame or all there is.
func (r *refusals) add(trial *replay.Trial, record *trace.Record) {
	d, cause := &trial.Decision, causeOf(trial)
	subject := limit.Subject{Org: d.Tenant.Org, Project: d.Tenant.Project, Region: trial.Request.Region}
	by := limit.ByOrg | limit.ByProject
	if refusal, _ := trial.Refusal(); refusal.Charge != nil {
		by |= refusal.Charge.By & (limit.ByRegion | limit.ByAddress)
	} else if !d.HasTenant() || cause.Verdict == engine.Penalty || cause.Verdict == engine.Blocked {
		by = limit.ByAddress
	}
	if by&limit.ByAddress != 0 {
		subject.Address = address.KeyOf(trial.Request.Address)
	}
	tag := byte(cause.Verdict)
	if cause.Shadow {
		tag += engine.Verdicts
	}
	row := r.row(tag, cause.Limit, by, &subject)
	if row.requests == 0 {
		*row = refusalRow{cause: cause, first: d.At.Wall, file: record.File, line: record.Line}
	}
	row.requests++
	row.last = d.At.Wall
	r.total++
}

func (r *refusals) list(top int) List[Refusal] {
	return list(&r.ledger, top, func(key *limit.Key, row *refusalRow) Refusal {
		return Refusal{
			Who: whoOf(key), Cause: row.cause, Requests: row.requests,
			First: timeOf(row.first), Last: timeOf(row.last), File: row.file, Line: row.line,
		}
	})
}
