// Serves JSON over HTTP at the address in its argument.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
)

func main() {
	http.HandleFunc("/", func(out http.ResponseWriter, request *http.Request) {
		if err := json.NewEncoder(out).Encode(request.Header); err != nil {
			log.Print(err)
		}
	})
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
