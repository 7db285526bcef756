package cli

import (
	"fmt"

	"github.com/meshmail/meshmail/mesh/message"
)

// TokenFloor is the least budget that gives one run and its retry a fair chance. It comes from
// figures measured elsewhere: 30,000 tokens without tools and 68,000 with, times
// 1.3 for headroom, over the 0.6 of a budget that goes to first tries.
func TokenFloor(p Policy) int64 {
	if p == None || p == "" {
		return 65_000
	}
	return 148_000
}

// Caps limits requests, tokens and USD. Zero means no limit.
type Caps message.Spending

// AddTo adds what a run used to a total.
func (u Usage) AddTo(s *message.Spending) {
	if s.Tokens += u.Tokens(); u.CostUSD != nil {
		s.USD += *u.CostUSD
	} else if u.Tokens() > 0 {
		s.Unpriced++
	}
}

// Allow fails with ErrBudgetSpent if a cap is used up. Otherwise it returns
// the most that the next run may cost, at most perRun; zero means no cap.
func (caps Caps) Allow(s message.Spending, perRun float64) (float64, error) {
	switch {
	case caps.Requests > 0 && s.Requests >= caps.Requests:
		return 0, fmt.Errorf("%w: %d of %d requests", ErrBudgetSpent, s.Requests, caps.Requests)
	case caps.Tokens > 0 && s.Tokens >= caps.Tokens:
		return 0, fmt.Errorf("%w: %d of %d tokens", ErrBudgetSpent, s.Tokens, caps.Tokens)
	case caps.USD > 0 && s.USD >= caps.USD:
		return 0, fmt.Errorf("%w: $%.4g of $%.4g", ErrBudgetSpent, s.USD, caps.USD)
	case caps.USD > 0 && (perRun == 0 || caps.USD-s.USD < perRun):
		return caps.USD - s.USD, nil
	}
	return perRun, nil
}
