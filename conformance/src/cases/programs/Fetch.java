public class Fetch {
    public static void main(String[] addresses) throws Exception {
        for (String address : addresses) {
            new java.net.URL(address).openStream().transferTo(System.out);
        }
    }
}
