package message

import (
	"fmt"
	"strings"
)

// ValidName reports whether name is 1 to 64 of a-z, 0-9, _ and -.
func ValidName(name string) bool {
	return name != "" && len(name) <= MaxName && !strings.ContainsFunc(name, notInName)
}

func notInName(r rune) bool {
	return (r < 'a' || r > 'z') && (r < '0' || r > '9') && r != '_' && r != '-'
}

// lower leaves other scripts alone: Unicode would fold the Kelvin sign into a k.
func lower(r rune) rune {
	if 'A' <= r && r <= 'Z' {
		return r + 'a' - 'A'
	}
	return r
}

// ParseName cleans a typed name. what is the word for it in an error: agent, role, channel or space.
func ParseName(what, typed string) (string, error) {
	name := strings.TrimSpace(typed)
	if strings.HasPrefix(name, "@") || strings.HasPrefix(name, "#") {
		name = name[1:]
	}
	if name = strings.Map(lower, name); !ValidName(name) {
		return "", Invalid.Errorf("%s is not a valid %s name: use 1 to %d of a-z, 0-9, _ and -", Quote(typed), what, MaxName)
	}
	return name, nil
}

// ParseNames cleans a list of typed names and drops repeats.
func ParseNames(what string, typed []string) ([]string, error) {
	var names []string
	seen := map[string]bool{}
	for _, t := range typed {
		name, err := ParseName(what, t)
		if err != nil {
			return nil, err
		}
		if !seen[name] {
			seen[name], names = true, append(names, name)
		}
	}
	return names, nil
}

// MakeName turns any text, such as a folder's name, into a name of at most n bytes. It may be empty.
func MakeName(text string, n int) string {
	name := strings.Join(strings.FieldsFunc(strings.Map(lower, text), notInName), "-")
	return name[:min(n, len(name))]
}

// Quote makes outside text short and inert enough to repeat in an error.
func Quote(text string) string {
	const most = 80
	if len(text) > most {
		return fmt.Sprintf("%.*q…", most, text)
	}
	return fmt.Sprintf("%q", text)
}
