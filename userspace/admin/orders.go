package admin

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"
	"unicode"

	"weir/userspace/address"
	"weir/userspace/audit"
	"weir/userspace/clock"
	"weir/userspace/orders"
	"weir/userspace/policy"
	"weir/userspace/store"
)

const (
	maxReason = 200
	// Every change has each node read all orders again; longer lists belong in the policy.
	maxOrders = 10_000
)

// change writes the audit log first, so that no crash can leave a change unrecorded.
func (s *Service) change(entry audit.Entry, apply func() error) error {
	if len(entry.Reason) > maxReason || strings.ContainsFunc(entry.Reason, unicode.IsControl) {
		return invalid("a reason is one line of at most %d bytes", maxReason)
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	entry.Time = s.Now().Time()
	if err := s.Audit.Append(entry); err != nil {
		return fmt.Errorf("nothing was changed, as the audit log cannot be written: %w", err)
	}
	log := s.Log.With("actor", entry.Actor, "action", entry.Action, "target", entry.Target)
	err := apply()
	if err == nil {
		log.Info("an operator made a change", "detail", entry.Detail)
		return nil
	}
	entry.Error = err.Error()
	log.Error("an operator's change failed", "error", err, "audit_error", s.Audit.Append(entry))
	return err
}

// Term is why an order was given, and until when.
type Term struct {
	Expires *time.Time `json:"expires"` // nil if it stays until it is removed
	Reason  string     `json:"reason,omitempty"`
	Notes   []string   `json:"notes,omitempty"` // what the operator may not expect
}

func termOf(now clock.Instant, order *orders.Order) Term {
	if order.Expires == store.Never {
		return Term{Reason: order.Reason}
	}
	return Term{Reason: order.Reason, Expires: new(dateOf(now, order.Expires))}
}

// Lasts words the expiry.
func (t *Term) Lasts() string {
	if t.Expires == nil {
		return "until removed"
	}
	return "until " + t.Expires.Format(time.RFC3339)
}

func expiry(now clock.Instant, span string) (clock.Micros, error) {
	if span == "" {
		return store.Never, nil
	}
	var lasts policy.Duration
	if err := lasts.UnmarshalText([]byte(span)); err != nil {
		return 0, invalid("%w", err)
	}
	return now.Steady + lasts.Micros(), nil
}

// put returns the order that the new one replaced, or nil.
func (s *Service) put(entry audit.Entry, order orders.Order) (*orders.Order, error) {
	book := s.Rules().Book
	replaced := book.Current().Find(order)
	if replaced == nil && len(book.Current().All) >= maxOrders {
		return nil, invalid("there are %d blocks and overrides, which is the most: move some into the policy", maxOrders)
	}
	entry.Reason = order.Reason
	return replaced, s.change(entry, func() error { return book.Put(order) })
}

// stored reads the orders afresh: another node may have given one a moment ago.
func (s *Service) stored() (*orders.Set, error) {
	book := s.Rules().Book
	err := book.Refresh()
	return book.Current(), err
}

func (s *Service) withdraw(entry audit.Entry, order orders.Order) error {
	return s.change(entry, func() error {
		_, err := s.Rules().Book.Delete(order)
		return err
	})
}

// Block is a blocked address or range.
type Block struct {
	Address string `json:"address"`
	Source  string `json:"source"` // operator or policy
	Term
}

func spell(prefix netip.Prefix) string {
	if prefix.IsSingleIP() {
		return prefix.Addr().String()
	}
	return prefix.String()
}

func blockOf(now clock.Instant, order *orders.Order) Block {
	return Block{Address: spell(order.Block), Source: "operator", Term: termOf(now, order)}
}

func (s *Service) blocks() ([]Block, error) {
	current, err := s.stored()
	now, blocks := s.Now(), []Block{}
	for _, order := range slices.SortedFunc(slices.Values(current.All), func(a, b orders.Order) int { return a.Block.Compare(b.Block) }) {
		if order.Override == nil {
			blocks = append(blocks, blockOf(now, &order))
		}
	}
	for _, prefix := range s.Rules().Policy.Block.Prefixes() {
		blocks = append(blocks, Block{Address: spell(prefix), Source: "policy"})
	}
	return blocks, err
}

// blocksOver words each block that covers all of prefix.
func (s *Service) blocksOver(prefix netip.Prefix) (notes []string) {
	rules := s.Rules()
	covers := func(block netip.Prefix) bool { return block.Bits() <= prefix.Bits() && block.Contains(prefix.Addr()) }
	if !rules.Blocks(prefix.Addr()) {
		return nil
	}
	for _, block := range rules.Policy.Block.Prefixes() {
		if covers(block) {
			notes = append(notes, fmt.Sprintf("the policy blocks %s under addresses.block", spell(block)))
		}
	}
	for _, order := range rules.Book.Current().All {
		if order.Override == nil && covers(order.Block) {
			term := termOf(s.Now(), &order)
			notes = append(notes, strings.TrimSuffix(fmt.Sprintf("an operator blocked %s %s: %s", spell(order.Block), term.Lasts(), order.Reason), ": "))
		}
	}
	return notes
}

func (s *Service) block(actor string, asked AddressChange) (Block, error) {
	prefix, err := address.ParsePrefix(asked.Address)
	if err != nil {
		return Block{}, invalid("%w", err)
	}
	now, order := s.Now(), orders.Order{Block: prefix, Reason: asked.Reason}
	if order.Expires, err = expiry(now, asked.For); err != nil {
		return Block{}, err
	}
	result := blockOf(now, &order)
	replaced, err := s.put(audit.Entry{Actor: actor, Action: "block", Target: result.Address, Detail: result.Lasts()}, order)
	if replaced != nil {
		before := blockOf(now, replaced)
		result.Notes = append(result.Notes, "it replaces a block "+before.Lasts())
	}
	rules := s.Rules().Policy
	if slices.ContainsFunc(rules.Allow.Prefixes(), prefix.Overlaps) {
		result.Notes = append(result.Notes, "what addresses.allow lists of it is never blocked")
	}
	if slices.ContainsFunc(rules.TrustedProxies.Prefixes(), prefix.Overlaps) {
		result.Notes = append(result.Notes, "a trusted proxy in it still brings its clients' requests")
	}
	if rules.Run.Shadow {
		result.Notes = append(result.Notes, "the agent is in shadow mode, so it only reports the block")
	}
	return result, err
}

func (s *Service) unblock(actor string, asked AddressChange) (Block, error) {
	if asked.For != "" {
		return Block{}, errNoSpan
	}
	prefix, err := address.ParsePrefix(asked.Address)
	if err != nil {
		return Block{}, invalid("%w", err)
	}
	current, err := s.stored()
	order := current.Find(orders.Order{Block: prefix})
	if order == nil {
		missing := fmt.Sprintf("no operator has blocked exactly %s", spell(prefix))
		return Block{}, cmp.Or(err, notFound("%s", strings.Join(append([]string{missing}, s.blocksOver(prefix)...), "; ")))
	}
	result := blockOf(s.Now(), order)
	err = s.withdraw(audit.Entry{Actor: actor, Action: "unblock", Target: result.Address, Reason: asked.Reason}, *order)
	result.Notes = s.blocksOver(prefix)
	return result, err
}
