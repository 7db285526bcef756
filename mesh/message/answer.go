package message

import "time"

// Selection is what one inbox answer is made from.
type Selection struct {
	// Ranks holds the candidates, the most urgent rank first, each in order of arrival.
	Ranks [][]Item
	// Unlisted counts waiting messages that are not among the candidates.
	Unlisted int
	Budget   int
	// Limit, unless zero, caps the number of items.
	Limit int
	Now   time.Time

	// Lead is a first line, and Empty the line that stands for no messages.
	Lead, Empty string
	// Notes are warnings. They get what room the messages leave.
	Notes []string
	// AckCommand, if set, becomes the last line, followed by the ids shown.
	AckCommand string
}

// Answer is a finished inbox answer. Nothing may be appended to its text.
type Answer struct {
	Text  string
	Shown []Item
	// Held counts the messages that are not shown to their end.
	Held int
	// Notes are those that the text carries.
	Notes []string
}
