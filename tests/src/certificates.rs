//! Credentials for the tests of listeners and pushes.

use crate::scratch::Scratch;

pub const TOKEN: &str = "a-secret-for-this-test";

/// Two authorities, `ours` and `other`. Each has signed `NAME-server` and `NAME-client`.
pub fn make_certificates(scratch: &Scratch) {
    scratch.write("token", format!("{TOKEN}\r\n"));
    scratch.write("wrong", &TOKEN[1..]);
    scratch.shell(
        r#"new="openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        for ca in ours other; do
            $new -subj /CN=$ca -keyout $ca.key -out $ca.pem
            for role in server client; do
                $new -subj /CN=$role -CA $ca.pem -CAkey $ca.key -keyout $ca-$role.key -out $ca-$role.pem \
                    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1
            done
        done"#,
    );
}
