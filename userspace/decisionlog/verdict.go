package decisionlog

import (
	"strconv"

	"weir/userspace/dialect"
	"weir/userspace/engine"
)

// AppendVerdict appends the JSON members that tell a decision, which the log and `weir replay --output jsonl` share.
func AppendVerdict(line []byte, d *engine.Decision, speech *dialect.Dialect) []byte {
	line = appendOutcome(line, &d.Outcome, speech)
	if d.Shadowed.Verdict != engine.Allow {
		line = append(appendOutcome(append(line, `,"shadowed":{`...), &d.Shadowed, speech), '}')
	}
	return line
}

func appendOutcome(line []byte, outcome *engine.Outcome, speech *dialect.Dialect) []byte {
	line = append(append(append(line, `"verdict":"`...), outcome.Verdict.String()...), '"')
	if outcome.Verdict == engine.Allow {
		return line
	}
	line = strconv.AppendInt(append(line, `,"status":`...), int64(speech.Status(outcome.Verdict)), 10)
	line = appendText(line, `,"limit":`, outcome.Limit)
	if seconds := outcome.RetryAfter(); seconds > 0 {
		line = strconv.AppendInt(append(line, `,"retry_after":`...), seconds, 10)
	}
	return line
}
