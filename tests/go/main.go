// Checks claims about a ca2ad ledger with Go's RFC 6962 and signed-note packages, following the docs alone.
//
// The file that is its argument holds one JSON claim a line. It answers each with "ok" or "refused: CAUSE".
package main

import (
	"crypto/ed25519"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

// A claim has one member.
type claim struct {
	Checkpoint *checkpoint
	Inclusion  *struct {
		Checkpoint checkpoint
		leaf
		Proof []digest
	}
	Consistency *struct {
		Old, New checkpoint
		Proof    []digest
	}
	Receipt *receipt
	Bundle  string
}

// A checkpoint is a signed note, with the boot entry that names its key.
type checkpoint struct{ Boot, Note string }

// A leaf is an entry, or the hash of an archived one.
type leaf struct {
	Index int64
	Entry string
	Hash  digest
}

type receipt struct {
	leaf
	Proof       []digest
	Checkpoint  string
	Endorsement map[string]string
}

type digest tlog.Hash

func main() {
	file, err := os.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	for claims := json.NewDecoder(file); claims.More(); {
		var next claim
		if err := claims.Decode(&next); err != nil {
			log.Fatal(err)
		}
		if err := next.check(); err != nil {
			fmt.Println("refused:", err)
		} else {
			fmt.Println("ok")
		}
	}
}

func (c claim) check() error {
	switch {
	case c.Checkpoint != nil:
		_, err := c.Checkpoint.open()
		return err
	case c.Inclusion != nil:
		tree, err := c.Inclusion.Checkpoint.open()
		if err != nil {
			return err
		}
		return c.Inclusion.isIn(tree, c.Inclusion.Proof)
	case c.Consistency != nil:
		older, err := c.Consistency.Old.open()
		if err != nil {
			return err
		}
		newer, err := c.Consistency.New.open()
		if err != nil {
			return err
		}
		return tlog.CheckTree(hashes(c.Consistency.Proof), newer.N, newer.Hash, older.N, older.Hash)
	case c.Receipt != nil:
		return c.Receipt.check()
	case c.Bundle != "":
		return checkBundle(c.Bundle)
	}
	return errors.New("no claim")
}

func (c checkpoint) open() (tlog.Tree, error) {
	var boot struct {
		Body struct {
			LogID  string `json:"log_id"`
			LogKey string `json:"log_key"`
		}
	}
	if err := json.Unmarshal([]byte(c.Boot), &boot); err != nil {
		return tlog.Tree{}, err
	}
	return openNote(c.Note, boot.Body.LogID, boot.Body.LogKey)
}

func (r receipt) check() error {
	identity, signature := unhex(r.Endorsement["identity"]), unhex(r.Endorsement["signature"])
	// Go writes a map with sorted keys and no spaces, which for these ASCII strings is canonical JSON.
	signed := map[string]string{}
	for _, name := range []string{"boot_entry", "identity", "log_id", "log_key"} {
		signed[name] = r.Endorsement[name]
	}
	body, _ := json.Marshal(signed)
	if len(identity) != ed25519.PublicKeySize || !ed25519.Verify(identity, append([]byte("ca2ad/log-key/v1\x00"), body...), signature) {
		return errors.New("the identity did not endorse the log key")
	}
	tree, err := openNote(r.Checkpoint, signed["log_id"], signed["log_key"])
	if err != nil {
		return err
	}
	return r.isIn(tree, r.Proof)
}

func (l leaf) isIn(tree tlog.Tree, proof []digest) error {
	return tlog.CheckRecord(hashes(proof), tree.N, tree.Hash, l.Index, l.hash())
}

func (l leaf) hash() tlog.Hash {
	if l.Entry == "" {
		return tlog.Hash(l.Hash)
	}
	return tlog.RecordHash([]byte(l.Entry))
}

// tlog.ParseTree insists on the origin of Go's own database, so the three lines are read here.
func openNote(text, logID, logKey string) (tree tlog.Tree, err error) {
	origin := "urn:ca2ad:log:" + logID
	key, err := note.NewEd25519VerifierKey(origin, unhex(logKey))
	if err != nil {
		return tree, err
	}
	verifier, err := note.NewVerifier(key)
	if err != nil {
		return tree, err
	}
	opened, err := note.Open([]byte(text), note.VerifierList(verifier))
	if err != nil {
		return tree, err
	}
	lines := strings.Split(opened.Text, "\n")
	if len(lines) != 4 || lines[0] != origin {
		return tree, errors.New("not a checkpoint of this log")
	}
	if tree.N, err = strconv.ParseInt(lines[1], 10, 64); err != nil {
		return tree, err
	}
	tree.Hash, err = tlog.ParseHash(lines[2])
	return tree, err
}

func (d *digest) UnmarshalText(text []byte) error {
	bytes := unhex(strings.TrimPrefix(string(text), "sha256:"))
	if copy(d[:], bytes); len(bytes) != len(d) {
		return fmt.Errorf("%q is not a digest", text)
	}
	return nil
}

func hashes(digests []digest) (all []tlog.Hash) {
	for _, each := range digests {
		all = append(all, tlog.Hash(each))
	}
	return all
}

// Bad hex gives too few bytes, which every caller refuses.
func unhex(text string) []byte {
	bytes, _ := hex.DecodeString(text)
	return bytes
}
