use super::*;

fn places(address: &Address) -> Vec<String> {
    let place = |node: &ConnectionInfo| node.addr().to_string();
    address.nodes.iter().map(place).collect()
}

#[test]
fn reads_a_single_server() {
    let (address, _) = Address::parse("Valkey://me:p%40ss,@[::1]/3").unwrap();
    assert!(matches!(address.topology, Topology::Single));
    assert_eq!(places(&address), ["::1:6379"]);
    let login = address.nodes[0].redis_settings();
    let login = (login.username(), login.password(), login.db());
    assert_eq!(login, (Some("me"), Some("p@ss,"), 3));
}

#[test]
#[cfg(unix)]
fn reads_a_unix_socket() {
    let (address, options) = Address::parse("redis+unix:///run/r.sock?db=2&ttl=1s").unwrap();
    assert_eq!(places(&address), ["/run/r.sock"]);
    assert_eq!(address.nodes[0].redis_settings().db(), 2);
    assert_eq!(options.ttl, Some(Duration::from_secs(1)));
}

#[test]
fn reads_sentinels_with_their_own_login() {
    let url = "redis+sentinel://:data@a,b:5000/main/2?sentinel_password=watch";
    let (address, _) = Address::parse(url).unwrap();
    assert_eq!(places(&address), ["a:26379", "b:5000"]);
    let data = address.nodes[1].redis_settings();
    assert_eq!((data.password(), data.db()), (Some("data"), 2));
    let Topology::Sentinel { service, login } = address.topology else {
        panic!("not Sentinel");
    };
    assert_eq!((&*service, login.password()), ("main", Some("watch")));
}

#[test]
fn reads_a_cluster() {
    let (address, _) = Address::parse("redis+cluster://a:7000,b").unwrap();
    assert!(matches!(address.topology, Topology::Cluster));
    assert_eq!(places(&address), ["a:7000", "b:6379"]);
}

#[test]
fn reads_the_options_of_other_clients() {
    let url = "redis://host?db=2&username=me&password=p%26w&protocol=3&family=0&clientName=web";
    let (address, _) = Address::parse(url).unwrap();
    let login = address.nodes[0].redis_settings();
    assert_eq!(
        (login.username(), login.password()),
        (Some("me"), Some("p&w"))
    );
    assert_eq!((login.db(), login.protocol()), (2, ProtocolVersion::RESP3));
    assert_eq!(address.client_name, "web");
}

#[test]
#[cfg(any(feature = "tls-rustls", feature = "tls-native"))]
fn tls_in_any_spelling_is_on_and_verified() {
    for query in ["ssl=True", "tls=1", "ssl=true&ssl_cert_reqs=CERT_REQUIRED"] {
        let (address, _) = Address::parse(&format!("redis://host?{query}")).unwrap();
        let place = address.nodes[0].addr();
        assert!(matches!(
            place,
            ConnectionAddr::TcpTls {
                insecure: false,
                ..
            }
        ));
    }
    for query in ["ssl_cert_reqs=none", "ssl_check_hostname=false"] {
        let cause = Address::parse(&format!("rediss://host?{query}")).err();
        assert!(cause.unwrap().contains("always checked"));
    }
}

#[test]
fn names_what_is_wrong() {
    for (url, named) in [
        ("localhost:6379", "must start with redis://"),
        ("postgres://host", "must start with redis://"),
        ("redis://", "hostname"),
        ("redis://a,b", "redis+cluster://"),
        ("redis://host:port", "port"),
        ("redis://host/zero", "database number"),
        ("redis://host?tll=1s", "unknown option \"tll\""),
        ("redis://host?ca_file=ca.pem", "ca_file needs TLS"),
        ("redis://host?sentinel_password=x", "redis+sentinel://"),
        ("redis://host?ttl=1s&ttl=2s", "ttl twice"),
        ("redis://host/0?db=1", "db twice"),
        ("redis://:a@host?password=b", "pass twice"),
        ("redis://host?protocol=4", "protocol"),
        ("redis://host?family=6", "family"),
        ("redis://host?ssl=maybe", "true or false"),
        ("redis://host?client_name=a+b", "client_name"),
        ("rediss://host?ssl=false", "tls=false"),
        ("rediss://host/#insecure", "ca_file"),
        ("unix://me:pw@localhost/r.sock", "?user="),
        ("redis://host?ttl=5", "duration"),
        ("redis+cluster://a,,b", "hostname"),
        ("redis+sentinel://a,b", "no service"),
    ] {
        let cause = Address::parse(url).err().expect(url);
        assert!(cause.contains(named), "{url}: {cause}");
    }
}

#[test]
#[cfg(not(any(feature = "tls-rustls", feature = "tls-native")))]
fn tls_without_its_feature_names_the_feature() {
    for url in [
        "rediss://a",
        "redis://a?ssl=true",
        "rediss+cluster://a",
        "rediss+sentinel://a/m",
    ] {
        assert!(Address::parse(url).err().unwrap().contains("tls-rustls"));
    }
}
