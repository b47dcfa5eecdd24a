// Package orders holds what operators change while weir runs: blocks and overrides. They live in the store, so they
// outlast restarts and reloads and reach every node of a fleet.
package orders

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"

	"weir/userspace/address"
	"weir/userspace/clock"
	"weir/userspace/limit"
	"weir/userspace/policy"
	"weir/userspace/store"
)

// Order is a block or an override. Its JSON is part of the state format.
type Order struct {
	Block    netip.Prefix `json:"block,omitzero"`
	Override *Override    `json:"override,omitempty"`
	Reason   string       `json:"reason,omitempty"`
	Expires  clock.Micros `json:"-"` // steady time, or store.Never
}

// Override replaces a limit's figures for an organization, or for one of its projects.
type Override struct {
	Limit   string `json:"limit"`
	Org     string `json:"org"`
	Project string `json:"project,omitempty"`
	policy.Figures
}

// ID is the same for two orders of which one replaces the other.
func (o *Order) ID() string {
	if o.Override == nil {
		return "block " + o.Block.String()
	}
	return fmt.Sprintf("override %q %q %q", strings.ToLower(o.Override.Limit), o.Override.Org, o.Override.Project)
}

// Book keeps a store's orders at hand.
type Book struct {
	store   store.Store
	now     func() clock.Instant
	reading sync.Mutex
	current atomic.Pointer[Set]
	changed []func()
}

// NewBook returns an empty book; Refresh fills it.
func NewBook(from store.Store, now func() clock.Instant) *Book {
	book := &Book{store: from, now: now}
	book.current.Store(newSet(nil))
	return book
}

// Fixed returns a book of the given orders, with no store behind it: it is only to be read.
func Fixed(all []Order) *Book {
	book := new(Book)
	book.current.Store(newSet(all))
	return book
}

// Current returns the orders as of the last Refresh.
func (b *Book) Current() *Set { return b.current.Load() }

// OnChange registers a function that Refresh calls when it has read the orders.
func (b *Book) OnChange(changed func()) {
	b.reading.Lock()
	defer b.reading.Unlock()
	b.changed = append(b.changed, changed)
}

// Refresh reads the orders from the store. Call it when they change or one expires.
func (b *Book) Refresh() error {
	b.reading.Lock()
	defer b.reading.Unlock()
	stored, err := b.store.Orders(b.now())
	if err != nil {
		return err
	}
	var all []Order
	for _, one := range stored {
		order := Order{Expires: one.Expires}
		if broken := json.Unmarshal([]byte(one.Text), &order); broken != nil {
			err = errors.Join(err, fmt.Errorf("order %s: %w", one.ID, broken))
		} else {
			all = append(all, order)
		}
	}
	b.current.Store(newSet(all))
	for _, changed := range b.changed {
		changed()
	}
	return err
}

// Put stores an order, which is in force on return.
func (b *Book) Put(order Order) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false) // or the longest names might not fit in a record
	if err := encoder.Encode(order); err != nil {
		return err
	}
	if err := b.store.PutOrder(b.now(), store.Order{ID: order.ID(), Text: strings.TrimSpace(text.String()), Expires: order.Expires}); err != nil {
		return err
	}
	return b.Refresh()
}

// Delete withdraws the order that order would replace, and reports whether there was one.
func (b *Book) Delete(order Order) (bool, error) {
	existed, err := b.store.DeleteOrder(b.now(), order.ID())
	if err != nil {
		return false, err
	}
	return existed, b.Refresh()
}

// Set is the orders at one moment. It never changes.
type Set struct {
	All        []Order
	Blocks     address.List
	NextExpiry clock.Micros
	overrides  map[scope][]*Order
}

type scope struct{ org, project limit.Name }

func newSet(all []Order) *Set {
	set := &Set{All: all, NextExpiry: store.Never, overrides: map[scope][]*Order{}}
	var blocks []netip.Prefix
	for i, order := range all {
		set.NextExpiry = min(set.NextExpiry, order.Expires)
		if order.Override == nil {
			blocks = append(blocks, order.Block)
			continue
		}
		key := scope{limit.ParseName(order.Override.Org), limit.ParseName(order.Override.Project)}
		set.overrides[key] = append(set.overrides[key], &all[i])
	}
	set.Blocks = address.NewList(blocks...)
	return set
}

// Find returns the order that order would replace, or nil.
func (s *Set) Find(order Order) *Order {
	id := order.ID()
	for i := range s.All {
		if s.All[i].ID() == id {
			return &s.All[i]
		}
	}
	return nil
}

// HasOverrides reports whether Apply can change anything.
func (s *Set) HasOverrides() bool { return len(s.overrides) > 0 }

// Apply puts a tenant's overrides into terms: its organization's, then its project's. What the policy gives the project
// stands between them, so that raising an organization does not open a capability that one of its projects lacks.
func (s *Set) Apply(now clock.Micros, tenant *policy.Tenant, of *policy.Limit, terms *limit.Terms) {
	s.apply(now, scope{org: tenant.Org}, of.Name, terms)
	if of.By&limit.ByProject != 0 {
		tenant.ApplyProject(of, terms)
		s.apply(now, scope{tenant.Org, tenant.Project}, of.Name, terms)
	}
}

func (s *Set) apply(now clock.Micros, key scope, name string, terms *limit.Terms) {
	for _, order := range s.overrides[key] {
		if now < order.Expires && strings.EqualFold(order.Override.Limit, name) {
			order.Override.Apply(terms)
		}
	}
}
