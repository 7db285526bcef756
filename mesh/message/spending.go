package message

// Spending is what the runs of agent CLIs have used.
type Spending struct {
	// Day is the UTC day that a worker's total is for. A plan's has none.
	Day      string  `json:"day" msgpack:"day"`
	Requests int     `json:"requests" msgpack:"requests"`
	Tokens   int64   `json:"tokens" msgpack:"tokens"`
	USD      float64 `json:"usd" msgpack:"usd"`
	// Unpriced counts the runs whose CLI gave no price.
	Unpriced int `json:"unpriced" msgpack:"unpriced"`
}
