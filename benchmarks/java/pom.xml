<!-- AWS's Random Cut Forest, for AwsBaseline.java. See ../aws_baseline.py. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>streamrcf</groupId>
  <artifactId>aws-baseline</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>software.amazon.randomcutforest</groupId>
      <artifactId>randomcutforest-parkservices</artifactId>
      <version>${library.version}</version>
      <exclusions>
        <exclusion>
          <groupId>software.amazon.randomcutforest</groupId>
          <artifactId>randomcutforest-testutils</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
