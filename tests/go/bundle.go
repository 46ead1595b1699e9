package main

import (
	"encoding/json"
	"errors"
	"math/bits"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/tlog"
)

// A subtree is one entry, or a gap.
type subtree struct {
	first, count int64
	hash         tlog.Hash
}

// checkBundle follows docs/audit.md. It ignores the lines' checksums, so that only the signature can refuse a change.
func checkBundle(text string) error {
	var subtrees []subtree
	var signed checkpoint
	for _, line := range strings.Split(text, "\n")[1:] {
		_, record, _ := strings.Cut(line, " ")
		kind, rest, _ := strings.Cut(record, " ")
		index, content, _ := strings.Cut(rest, " ")
		next := subtree{first: number(index), count: 1}
		var err error
		switch kind {
		case "entry":
			var entry struct{ Kind string }
			if err = json.Unmarshal([]byte(content), &entry); entry.Kind == "boot" {
				signed.Boot = content
			}
			next.hash = tlog.RecordHash([]byte(content))
			subtrees = append(subtrees, next)
		case "gap":
			count, hash, _ := strings.Cut(content, " ")
			next.count, err = number(count), (*digest)(&next.hash).UnmarshalText([]byte(hash))
			subtrees = append(subtrees, next)
		case "checkpoint":
			err = json.Unmarshal([]byte(rest), &signed.Note)
		}
		if err != nil {
			return err
		}
	}
	tree, err := signed.open()
	if err != nil {
		return err
	}
	if root, rest, ok := rootOf(subtrees, 0, tree.N); !ok || len(rest) > 0 || root != tree.Hash {
		return errors.New("the entries and gaps do not make the checkpoint's tree")
	}
	return nil
}

// rootOf is the recursion of RFC 6962, section 2.1. It returns the subtrees that it did not use.
func rootOf(subtrees []subtree, first, count int64) (root tlog.Hash, rest []subtree, ok bool) {
	if len(subtrees) > 0 && subtrees[0].first == first && subtrees[0].count == count {
		return subtrees[0].hash, subtrees[1:], true
	}
	if count <= 1 {
		return root, nil, false
	}
	half := int64(1) << (bits.Len64(uint64(count-1)) - 1)
	left, rest, ok := rootOf(subtrees, first, half)
	if !ok {
		return root, nil, false
	}
	right, rest, ok := rootOf(rest, first+half, count-half)
	return tlog.NodeHash(left, right), rest, ok
}

// Anything else gives a number that fits nowhere.
func number(text string) int64 {
	if parsed, err := strconv.ParseInt(text, 10, 64); err == nil {
		return parsed
	}
	return -1
}
