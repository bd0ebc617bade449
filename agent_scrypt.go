// scrypt, by which Gemini CLI makes the key of its saved login.

package main

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/binary"
	"math/bits"
)

// A scryptBlock is 128×r bytes, for r = 8.
type scryptBlock [16][16]uint32

// scryptKey is scrypt (RFC 7914) with Node's defaults, N = 16384, r = 8 and p = 1, for 32 bytes.
// The standard library lacks it.
func scryptKey(password, salt string) []byte {
	const n = 16384
	var x scryptBlock
	seed, _ := pbkdf2.Key(sha256.New, password, []byte(salt), 1, binary.Size(&x))
	binary.Decode(seed, binary.LittleEndian, &x)
	table := make([]scryptBlock, n)
	for i := range table {
		table[i] = x
		x.mix(&table[i], &scryptBlock{})
	}
	for range n {
		before := x
		x.mix(&before, &table[x[15][0]%n])
	}
	binary.Encode(seed, binary.LittleEndian, &x)
	key, _ := pbkdf2.Key(sha256.New, password, seed, 1, 32)
	return key
}

// mix sets out to BlockMix(a xor b), with Salsa20/8.
func (out *scryptBlock) mix(a, b *scryptBlock) {
	var s [16]uint32
	for j := range s {
		s[j] = a[15][j] ^ b[15][j]
	}
	for i := range a {
		for j := range s {
			s[j] ^= a[i][j] ^ b[i][j]
		}
		x := s
		for range 4 {
			x[0], x[4], x[8], x[12] = salsaQuarter(x[0], x[4], x[8], x[12])
			x[5], x[9], x[13], x[1] = salsaQuarter(x[5], x[9], x[13], x[1])
			x[10], x[14], x[2], x[6] = salsaQuarter(x[10], x[14], x[2], x[6])
			x[15], x[3], x[7], x[11] = salsaQuarter(x[15], x[3], x[7], x[11])
			x[0], x[1], x[2], x[3] = salsaQuarter(x[0], x[1], x[2], x[3])
			x[5], x[6], x[7], x[4] = salsaQuarter(x[5], x[6], x[7], x[4])
			x[10], x[11], x[8], x[9] = salsaQuarter(x[10], x[11], x[8], x[9])
			x[15], x[12], x[13], x[14] = salsaQuarter(x[15], x[12], x[13], x[14])
		}
		for j := range s {
			s[j] += x[j]
		}
		out[i/2+i%2*8] = s
	}
}

func salsaQuarter(a, b, c, d uint32) (_, _, _, _ uint32) {
	b ^= bits.RotateLeft32(a+d, 7)
	c ^= bits.RotateLeft32(b+a, 9)
	d ^= bits.RotateLeft32(c+b, 13)
	return a ^ bits.RotateLeft32(d+c, 18), b, c, d
}
