package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"weir/userspace/admin"
	"weir/userspace/console"
)

func explainCommand() *cobra.Command {
	command := &cobra.Command{
		Use: "explain [METHOD] PATH", Short: "Say what a request would get now, and why; nothing is charged", Args: operands(0, 2),
		Example: "  weir explain POST /track/v1/trackingnumbers --client acme-web --ip 203.0.113.7\n" +
			"  weir explain --action RunTask --body '{\"count\":10}' --client AKIAEXAMPLE --region us-east-1",
	}
	var question admin.Question
	flags := command.Flags()
	flags.StringVar(&question.Client, "client", "", "The client, taken as verified.")
	flags.StringVar(&question.IP, "ip", "", "The sender's address.")
	flags.StringVar(&question.Org, "org", "", "The organization that its credential names.")
	flags.StringVar(&question.Project, "project", "", "The project that its credential names.")
	flags.StringVar(&question.Plan, "plan", "", "The plan that its credential names.")
	flags.StringVar(&question.Region, "region", "", "The region of its signature.")
	flags.StringVar(&question.Action, "action", "", "An AWS action, such as RunTask, in place of the method and path.")
	flags.StringVar(&question.Body, "body", "", "A RunTask call's JSON.")
	flags.BoolVar(&question.Pod, "pod", false, "A Fargate pod, in place of the method and path.")
	return operate(command, func(o *operator) error {
		if len(o.args) == 2 {
			question.Method, question.Path = o.args[0], o.args[1]
		} else if len(o.args) == 1 {
			question.Path = o.args[0]
			if method, path, isRoute := strings.Cut(question.Path, " /"); isRoute && !strings.Contains(method, "/") {
				question.Method, question.Path = method, "/"+path
			}
		}
		explanation, err := admin.Post[admin.Explanation](o.ctx, o.agent, "explain", question)
		return o.report(explanation, err, func() { o.sayExplanation(&explanation) })
	})
}

func describeAnswer(answer *admin.Answer) []string {
	verdict := answer.Verdict
	if answer.Status != 0 {
		verdict += fmt.Sprintf(", status %d", answer.Status)
	}
	if answer.RetryAfter != 0 {
		verdict += ", retry in " + console.Span(time.Duration(answer.RetryAfter)*time.Second)
	}
	return []string{verdict, answer.Why}
}

func (o *operator) sayExplanation(e *admin.Explanation) {
	o.fact("Verdict", describeAnswer(&e.Answer)...)
	if e.Shadowed != nil {
		o.fact("Shadowed", describeAnswer(e.Shadowed)...)
	}
	for _, fact := range [][2]string{{"Route", e.Route}, {"Capability", e.Capability}, {"Org", e.Org}, {"Project", e.Project}, {"Plan", e.Plan}} {
		if fact[1] != "" {
			o.fact(fact[0], fact[1])
		}
	}
	if penalty := e.Penalty; penalty != nil {
		o.fact("Penalty", fmt.Sprintf("%s, %s: %s", penalty.Address, penalty.State, penalty.Why),
			fmt.Sprintf("until %s; XDP: %s", console.Deadline(penalty.Until), penalty.XDP))
	}
	var rows [][]string
	for _, claim := range e.Limits {
		room := "yes"
		if !claim.HasRoom {
			room = "NO"
		}
		if claim.Shadow {
			room += " (shadow)"
		}
		rows = append(rows, []string{
			claim.Limit, console.Count(claim.Used), maxCell(claim.Max), console.Count(claim.Cost), room,
			"in " + console.Span(time.Until(claim.ResetsAt)), claim.Source,
		})
	}
	if rows != nil {
		o.say("")
		_ = console.Table(o.out, []string{"LIMIT", "USED", "MAX", "COST", "ROOM", "RESETS", "FIGURES FROM"}, rows) // the last flush reports a failure
	}
	o.notes(e.Notes)
}
